// Attention over a part of the keys, and how such parts are merged. SPLIT blocks share the keys of a row.
#pragma once
#include "softmax.cuh"
#include "problem.h"
#include "vectors.cuh"

// Eight columns of one row of the output, with the state of that row's softmax. The shift and the sum stay apart,
// because their log-sum-exp would lose the sum under a bias such as -1e38. A part with no keys has a sum of 0.
struct alignas(8) Partial {
  float values[8] = {}, shift = LOWEST_FLOAT, sum = 0;

  INLINE void merge(const Partial other) {
    const float to_base_2 = HAS_BIAS ? LOG2_E : 1, larger = fmaxf(shift, other.shift);
    const float mine = fast_exp2((shift - larger) * to_base_2), theirs = fast_exp2((other.shift - larger) * to_base_2);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = fmaf(values[i], mine, other.values[i] * theirs);
    shift = larger, sum = fmaf(sum, mine, other.sum * theirs);
  }

  INLINE Partial from_lane(int distance) const {
    Partial other;
#pragma unroll
    for (int i = 0; i < 8; i++) other.values[i] = __shfl_xor_sync(0xffffffff, values[i], distance);
    other.shift = __shfl_xor_sync(0xffffffff, shift, distance), other.sum = __shfl_xor_sync(0xffffffff, sum, distance);
    return other;
  }

  // A row that saw no key gets zeros.
  INLINE void store(TypeOut* target) {
    const float factor = sum == 0 ? 0 : __fdividef(1, sum);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] *= factor;
    store_vector<1, 8, 8>(target, values);
  }
};

constexpr int PARTIALS_IN_ROW = VALUE_DIM / 8;
static_assert(sizeof(Partial) == PARTIAL_BYTES, "the solver sizes shared memory and the workspace by this");
static_assert(32 % MERGE_LANES == 0, "the lanes that merge one partial must be in one warp");

// MERGE_LANES adjacent lanes load the splits, so that all the loads are in flight at once, and merge them in a fixed
// order. Every lane of the warp must call this.
template <class Load> INLINE Partial merge_splits(Load load) {
  constexpr int EACH = ceil_div(SPLIT, MERGE_LANES);
  Partial parts[EACH];
#pragma unroll
  for (int i = 0; i < EACH; i++)
    if (const int split = i * MERGE_LANES + threadIdx.x % MERGE_LANES; split < SPLIT) parts[i] = load(split);
#pragma unroll
  for (int i = 1; i < EACH; i++) parts[0].merge(parts[i]);
#pragma unroll
  for (int distance = 1; distance < MERGE_LANES; distance *= 2) parts[0].merge(parts[0].from_lane(distance));
  return parts[0];
}

// The workspace is an array of partials with the axes (split, batch, KV head, packed row, column / 8).
constexpr long long PARTIALS_IN_SPLIT = (long long)BATCH * HEADS * QUERIES * PARTIALS_IN_ROW;
