// The two products of attention_wgmma.cu. They are only issued here, and the caller waits for them.
#pragma once
#include "hopper_layout.cuh"
#include "wgmma_instruction.cuh"

#define ACC(i) "+f"(acc[i])

constexpr int HEAD_STEPS = ceil_div(HEAD_DIM, 16), KEY_STEPS = BLOCK_N / 16;

using Scores = float[BLOCK_N / 2];
using Weights = unsigned[KEY_STEPS][4];
using QueryFragments = unsigned[HEAD_STEPS][4];
using Output = float[VALUE_COLUMNS / 2];

// Where 16 elements of the head lie in a tile, in a matrix descriptor's units of 16 bytes.
template <int BOX_BYTES> INLINE int head_step_offset(int step) { return (step / 4 * BOX_BYTES + step % 4 * 32) / 16; }

// S = Q K^T. Q is in `fragments` if Q_IN_REGISTERS, and otherwise in shared memory.
INLINE void issue_scores(Scores& acc, QueryFragments& fragments, unsigned queries, unsigned keys) {
  const auto q = matrix_descriptor<true>(queries), k = matrix_descriptor<true>(keys);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < HEAD_STEPS; step++) {
    auto a = q + head_step_offset<Q_BOX_BYTES>(step), b = k + head_step_offset<KV_BOX_BYTES>(step);
    int accumulate = step > 0;
    if constexpr (Q_IN_REGISTERS) WGMMA_FROM_REGISTERS(BLOCK_N, WGMMA_TYPES, ", 1, 1, 0", fragments[step], b, accumulate);
    else WGMMA_FROM_SHARED(BLOCK_N, WGMMA_TYPES, ", 1, 1, 0, 0", a, b, accumulate);
  }
  wgmma_commit();
}

// O += P V, or O = P V for a tile's first keys. V's rows are keys, so the instruction transposes it.
INLINE void issue_output(Output& acc, Weights& weights, unsigned values, bool is_first) {
  const auto v = matrix_descriptor<false, KV_BOX_BYTES>(values);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < KEY_STEPS; step++) {
    auto b = v + step * 16 * 128 / 16;
    int accumulate = step > 0 || !is_first;
    WGMMA_FROM_REGISTERS(VALUE_COLUMNS, WGMMA_TYPES, ", 1, 1, 1", weights[step], b, accumulate);
  }
  wgmma_commit();
}

// wgmma writes its accumulators asynchronously. This keeps the compiler from moving their uses across a wait.
template <int COUNT> INLINE void fence_registers(float (&acc)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : ACC(i)::"memory");
}

// Reads a warp's 16 rows of its warpgroup's strip of Q.
INLINE void load_query_fragments(QueryFragments& fragments, unsigned queries) {
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane % 16;
#pragma unroll
  for (int step = 0; step < HEAD_STEPS; step++) {
    auto& to = fragments[step];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(queries + step / 4 * Q_BOX_BYTES + swizzle<128>(row * 128 + step % 4 * 32 + lane / 16 * 16)) : "memory");
  }
}
