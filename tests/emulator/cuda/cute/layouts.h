// Which element each lane of a warp holds in each of its values, according to CuTe.
#ifndef TESTS_EMULATOR_CUTE_LAYOUTS_H
#define TESTS_EMULATOR_CUTE_LAYOUTS_H

/// c[16 x 8] += a[16 x 16] · b[16 x 8], with the elements numbered m + 16 k, n + 8 k and m + 16 n.
typedef struct cute_mma {
  int a[32][8], b[32][4], c[32][4];
} cute_mma;

/// The 16-bit elements of the row that a lane points to, and those that it receives.
typedef struct cute_copy {
  int source[32][8], destination[32][8];
} cute_copy;

typedef struct cute_layouts {
  cute_mma f16, bf16;
  cute_copy load, load_transposed;
} cute_layouts;

#ifdef __cplusplus
extern "C" void cute_read_layouts(cute_layouts *layouts);
#else
void cute_read_layouts(cute_layouts *layouts);
#endif

#endif
