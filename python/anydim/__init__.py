"""anydim: transformer kernels that are fast at any dimension."""
