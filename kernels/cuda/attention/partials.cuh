// Attention over a part of the keys, and how such parts are merged.
#pragma once
#include "softmax.cuh"
#include "problem.h"
#include "vectors.cuh"

constexpr int QUADS = VALUE_DIM / 4;  // a thread merges four columns of a row

// One row of the output, not yet divided, in shared memory or the workspace. The shift and the sum stay apart, because
// their log-sum-exp would lose the sum under a bias such as -1e38. A part with no keys has a sum of 0.
struct PartialRow {
  float4 quads[ceil_div(VALUE_DIM, 16) * 4];
  // The shift in x and the sum in y, twice. That fills a 32-byte sector, which L2 can take without reading it from
  // DRAM first, and it puts consecutive rows in different banks of shared memory.
  float4 softmax[2];
};
static_assert(sizeof(PartialRow) == PARTIAL_ROW_BYTES, "the solver sizes shared memory and the workspace by this");

// A thread's four columns of such a row.
struct Partial {
  float4 values = {};
  float shift = LOWEST_FLOAT, sum = 0;

  INLINE void load(const PartialRow& row, int quad) {
    const float2 softmax = *(const float2*)row.softmax;
    values = row.quads[quad], shift = softmax.x, sum = softmax.y;
  }

  INLINE void save(PartialRow& row, int quad) const {
    row.quads[quad] = values;
    if (quad < 2) row.softmax[quad] = {shift, sum, 0, 0};
  }

  // A row that saw no key gets zeros.
  INLINE void finish(TypeOut* row, int quad) const {
    const float factor = sum == 0 ? 0 : __fdividef(1, sum);
    const float divided[4] = {values.x * factor, values.y * factor, values.z * factor, values.w * factor};
    store_vector<1, 4, 4>(row + 4 * quad, divided);
  }
};

// Merges COUNT rows that lie `stride` apart, in a fixed order. LANES adjacent lanes share them, so that all the loads
// are in flight at once. With several, every lane of the warp must call this.
template <int COUNT, int LANES = 1> INLINE Partial merge(const PartialRow* first, long long stride, int quad) {
  static_assert(32 % LANES == 0, "the lanes that share a merge must be in one warp");
  constexpr int EACH = ceil_div(COUNT, LANES);
  Partial parts[EACH], merged;
#pragma unroll
  for (int i = 0; i < EACH; i++)
    if (const int part = i * LANES + threadIdx.x % LANES; part < COUNT) parts[i].load(first[part * stride], quad);
  if constexpr (COUNT == 1) return parts[0];

#pragma unroll
  for (int i = 0; i < EACH; i++) merged.shift = fmaxf(merged.shift, parts[i].shift);
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) merged.shift = fmaxf(merged.shift, __shfl_xor_sync(0xffffffff, merged.shift, distance));

  float totals[5] = {};
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    const float weight = fast_exp2((parts[i].shift - merged.shift) * (HAS_BIAS ? LOG2_E : 1));
    const float terms[5] = {parts[i].values.x, parts[i].values.y, parts[i].values.z, parts[i].values.w, parts[i].sum};
#pragma unroll
    for (int j = 0; j < 5; j++) totals[j] = fmaf(terms[j], weight, totals[j]);
  }
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2)
#pragma unroll
    for (int j = 0; j < 5; j++) totals[j] += __shfl_xor_sync(0xffffffff, totals[j], distance);
  merged.values = {totals[0], totals[1], totals[2], totals[3]}, merged.sum = totals[4];
  return merged;
}
