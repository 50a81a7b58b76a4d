# What `make run` and `make test` need, for a machine without apt or root:
#   conda env create -f environment.yml && conda activate anydim
name: anydim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cmake>=3.18
  - make
  - pkg-config
  - jansson
  - yaml
  - gnuplot
  - cmocka
  - pytest
  - numpy
