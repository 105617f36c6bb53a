// The epilogue of matmul_mma.cu. mma.sync leaves a thread with pairs of columns, so each warp passes its tile through
// shared memory, 16 rows at a time. Its lanes then hold 16 bytes of output each, side by side, and both the stores and
// the loads of the epilogue's inputs cover whole cache lines.
#pragma once
#include "epilogue.cuh"

template <long long STRIDE, int ALIGN, int VECTOR_WIDTH>
constexpr int columns_per_store = access_width<TypeOut, smaller(VECTOR_WIDTH, 16 / B_COUNT), STRIDE, ALIGN>;

struct StagedRows {
  // The padding puts the four rows that half a warp writes at once in different banks.
  static constexpr int PITCH = WARP_N + 8;
  static constexpr int VECTOR = columns_per_store<OUT_ALONG_N>, VECTORS_PER_ROW = WARP_N / B_COUNT / VECTOR;
  alignas(16) Accumulator values[16 * PITCH];

  // The column is 8 * eight + within. Lanes that read 16 bytes of every 32 would use half of the banks, so every other
  // 128 bytes swap those halves.
  INLINE Accumulator* at(unsigned row, unsigned eight, unsigned within) {
    return values + (row * PITCH + (within ^ eight / 4 % 2 * 4)) + 8 * eight;
  }

  template <int COUNT> static INLINE void move(Accumulator* target, const Accumulator* source) {
    typedef typename BitsOf<COUNT * sizeof(Accumulator)>::Type Piece;
    *(Piece*)target = *(const Piece*)source;
  }

  INLINE void read(Accumulator (&vector)[VECTOR], unsigned row, unsigned eight, unsigned within) {
    constexpr int PIECE = smaller(VECTOR, 4);
#pragma unroll
    for (int i = 0; i < VECTOR; i += PIECE) move<PIECE>(vector + i, at(row, eight + i / 8, within + i % 8));
  }

  // `first_n` counts the columns that were multiplied, in which a gated matmul's two products alternate in eights.
  INLINE void store(const Accumulator (&acc)[WARP_N / 8][4], const Tensors& tensors, Index batch, Index first_m, Index first_n) {
    const unsigned lane = threadIdx.x % 32;
    __syncwarp();  // the previous rows have been read
#pragma unroll
    for (int j = 0; j < WARP_N / 8; j++)
#pragma unroll
      for (int half = 0; half < 2; half++) {
        alignas(8) const Accumulator pair[2] = {acc[j][2 * half], acc[j][2 * half + 1]};
        move<2>(at(lane / 4, j, lane % 4 * 2) + 8 * half * PITCH, pair);
      }
    __syncwarp();
#pragma unroll 4
    for (int i = 0; i < ceil_div(16 * VECTORS_PER_ROW, 32); i++) {
      const unsigned place = 32 * i + lane, row = place / VECTORS_PER_ROW, column = place % VECTORS_PER_ROW * VECTOR;
      if (VECTORS_PER_ROW % 2 != 0 && row >= 16) break;
      alignas(16) Accumulator products[B_COUNT][VECTOR];
#pragma unroll
      for (int which = 0; which < B_COUNT; which++) read(products[which], row, column / 8 * B_COUNT + which, column % 8);
      const Index m = first_m + row, n = first_n / B_COUNT + column;
      // Without the branches of the masks, the loads of several vectors' inputs are in flight together.
      if (M_MULTIPLE % BLOCK_M == 0) __builtin_assume(m < ACTUAL_M(tensors));
      if (B_COUNT * N % BLOCK_N == 0) __builtin_assume(n + VECTOR <= N);
      store_with_epilogue(products[0], tensors, batch, m, n, products[B_COUNT - 1]);
    }
  }
};
