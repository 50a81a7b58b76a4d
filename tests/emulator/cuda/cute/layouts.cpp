// Reads the layouts out of CuTe, NVIDIA's own description of its instructions. CuTe is why this one file is C++.
#include "cuda/cute/layouts.h"

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

template <class Layout, int VALUES> static void tabulate(Layout layout, int (&table)[32][VALUES], int unit) {
  for (int lane = 0; lane < 32; lane++)
    for (int value = 0; value < VALUES; value++) table[lane][value] = layout(lane, value * unit) / unit;
}

template <class Instruction> static cute_mma mma_layouts() {
  using Traits = cute::MMA_Traits<Instruction>;
  cute_mma layouts;
  tabulate(typename Traits::ALayout{}, layouts.a, 1);
  tabulate(typename Traits::BLayout{}, layouts.b, 1);
  tabulate(typename Traits::CLayout{}, layouts.c, 1);
  return layouts;
}

// A copy's layouts count bits.
template <class Instruction> static cute_copy copy_layouts() {
  using Traits = cute::Copy_Traits<Instruction>;
  cute_copy layouts;
  tabulate(typename Traits::SrcLayout{}, layouts.source, 16);
  tabulate(typename Traits::DstLayout{}, layouts.destination, 16);
  return layouts;
}

void cute_read_layouts(cute_layouts *layouts) {
  layouts->f16 = mma_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>();
  layouts->bf16 = mma_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  layouts->load = copy_layouts<cute::SM75_U32x4_LDSM_N>();
  layouts->load_transposed = copy_layouts<cute::SM75_U16x8_LDSM_T>();
}
