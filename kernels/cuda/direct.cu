// Each output is one loop over K, straight from global memory: a convolution of any shape, a pool, or the
// sum of a split product's parts.
// Knobs: a thread takes VECTOR columns of one row, and K_LANES threads share each sum.
// From the solver: THREADS; COMBINE, how the terms are joined; ROWS_FIRST if neighbours should differ in m.
#include "chain.cuh"
#include "depth.h"
#include "early.cuh"

enum { PRODUCTS, SUM, MAXIMUM, MEAN, MEAN_INSIDE };

constexpr int RUNS_PER_BLOCK = THREADS / K_LANES;
constexpr Index VECTORS = N / VECTOR, RUNS = BATCH * M * VECTORS;
// Unrolled in full, a short loop's divisions fold away and all its loads are in flight at once.
constexpr long long TURNS = ceil_div(K, K_LANES * SPLITS);
constexpr int UNROLL = TURNS > 0 && TURNS <= 27 ? TURNS : 4;

INLINE Sum join(Sum total, Sum term) { return COMBINE == MAXIMUM ? (Sum)op_max(total, term) : total + term; }

extern "C" __global__ void __launch_bounds__(THREADS) direct(const Tensors tensors) {
  const int slot = threadIdx.x % RUNS_PER_BLOCK, lane = K_LANES > 1 ? threadIdx.x / RUNS_PER_BLOCK : 0;
  const Index wanted = (Index)blockIdx.x * RUNS_PER_BLOCK + slot;
  const Count run = min(wanted, RUNS - 1);
  const Index batch = run / (M * VECTORS);
  const Index m = ROWS_FIRST ? run % M : run / VECTORS % M, n = (ROWS_FIRST ? run / M % VECTORS : run % VECTORS) * VECTOR;

  const Sum nothing = COMBINE == MAXIMUM ? (Sum)-INFINITY : 0;
  Sum totals[VECTOR], count = 0;
#pragma unroll
  for (int i = 0; i < VECTOR; i++) totals[i] = nothing;
  if constexpr (COMBINE == SUM) prefetch_chain(tensors, batch, m, n), wait_for_the_last_kernel();
  const Steps steps = steps_of(batch, 1);
#pragma unroll UNROLL
  for (Index k = steps.first + lane; k < steps.end; k += K_LANES) {
    Sum terms[VECTOR];
    if constexpr (COMBINE == SUM) load_fresh(terms, (const Sum*)tensors.A_TENSOR + A_OFFSET(batch, m, n, k));
    else LOAD_OPERAND(A, terms, batch, m, n, k);
#ifdef B_TENSOR
    Sum factors[VECTOR];
    LOAD_OPERAND(B, factors, batch, m, n, k);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) totals[i] += in_mode<TypeA>(terms[i]) * in_mode<TypeB>(factors[i]);
#else
    const bool inside = A_INSIDE(batch, m, n, k);
    count += inside;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) totals[i] = join(totals[i], COMBINE == MAXIMUM && !inside ? nothing : terms[i]);
#endif
  }

  if constexpr (K_LANES > 1) {
    __shared__ Sum parts[VECTOR + 1][THREADS];
#pragma unroll
    for (int i = 0; i < VECTOR; i++) parts[i][threadIdx.x] = totals[i];
    if (COMBINE == MEAN_INSIDE) parts[VECTOR][threadIdx.x] = count;
    __syncthreads();
    if (lane > 0) return;
#pragma unroll
    for (int other = RUNS_PER_BLOCK; other < THREADS; other += RUNS_PER_BLOCK) {
#pragma unroll
      for (int i = 0; i < VECTOR; i++) totals[i] = join(totals[i], parts[i][other + slot]);
      if (COMBINE == MEAN_INSIDE) count += parts[VECTOR][other + slot];
    }
  }
  if constexpr (COMBINE == MEAN || COMBINE == MEAN_INSIDE) {
#pragma unroll
    for (int i = 0; i < VECTOR; i++) totals[i] /= COMBINE == MEAN ? (float)K : count;
  }
  if (wanted < RUNS) finish(totals, tensors, batch, m, n);
}
