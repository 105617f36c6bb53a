// The producer of matmul_wgmma.cu: one thread, which keeps the ring of stages full.
#pragma once
#include "wgmma_layout.cuh"

// The third axis of a map counts the batch and the taps. Off its end, a box is all zeros.
template <class Operand, class Sharers, Index UNIT, Index LINE>
INLINE void load_tile(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  const int along = LINE >= K ? k : (Count)k % LINE;
  const Place line = Operand::at(batch, 0, k - along);
  tma_load<Sharers>(target, map, full, Operand::K_MAJOR ? along : row, Operand::K_MAJOR ? row : along,
                    line.inside ? int((Count)line.offset / UNIT) : -1);
}

template <class Operand, class Sharers> INLINE void load_box(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  if constexpr (same_type<Operand, OperandA>) {
#ifdef A_PIXELS
    tma_load<Sharers>(target, map, full, A_PIXELS(batch, row, k));
#else
    load_tile<Operand, Sharers, A_UNIT, A_LINE>(target, map, full, batch, row, k);
#endif
  } else {
#ifdef B_PIXELS
    tma_load<Sharers>(target, map, full, B_PIXELS(batch, row, k));
#else
    load_tile<Operand, Sharers, B_UNIT, B_LINE>(target, map, full, batch, row, k);
#endif
  }
}

// Loads this block's share of a slice, for all the blocks that need it.
template <class Operand, int ROWS, class Sharers>
INLINE void load_slice(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  constexpr int SHARE = (Operand::K_MAJOR ? ROWS : BLOCK_K) / Sharers::COUNT;
  const int first = Sharers::place() * SHARE;
  if constexpr (Operand::K_MAJOR) {
    load_box<Operand, Sharers>(target + first * 128, map, full, batch, row + first, k);
  } else {
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      load_box<Operand, Sharers>(target + box * BOX_BYTES + first * 128, map, full, batch, row + 64 * box, k + first);
  }
}

INLINE void produce(unsigned shared, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  for (unsigned index = blockIdx.x / CLUSTER; index < TILES; index += gridDim.x / CLUSTER) {
    const Corner corner = work_of(index).start;
    const Steps steps = own_steps(corner.batch);
#pragma unroll 1
    for (int step = steps.first; step < steps.end; step++, ring.advance()) {
      const unsigned stage = shared + ring.stage * STAGE_BYTES, full = shared + FULL + 8 * ring.stage;
      barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
      barrier_expect(full, STAGE_BYTES);
      load_slice<OperandA, A_ROWS, AlongN>(stage, a, full, corner.batch, corner.m, step * BLOCK_K);
      load_slice<OperandB, BLOCK_N, AlongM>(stage + A_BYTES, b, full, corner.batch, corner.n, step * BLOCK_K);
    }
  }
  // The block must outlive its peers' last arrivals on these barriers.
  if constexpr (SHARERS > 1)
    for (int i = 0; i < STAGES; i++, ring.advance()) barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
}
