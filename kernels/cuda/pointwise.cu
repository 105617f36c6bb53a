// A pointwise chain. The problem is BATCH rows of N elements, N being the output's contiguous run.
// Knobs: THREADS per block, VECTOR elements per access, UNROLL vectors per thread.
// From the solver: IS_COPY, if it fills the workspace for a later kernel. Such copies run side by side.
#include "chain.cuh"
#include "early.cuh"

constexpr Index VECTORS_PER_ROW = N / VECTOR, VECTORS = BATCH * VECTORS_PER_ROW;
constexpr Index TAIL = N % VECTOR;

extern "C" __global__ void __launch_bounds__(THREADS) pointwise(const Tensors tensors) {
  if constexpr (IS_COPY) let_the_next_kernel_start();
  if constexpr (VECTORS > 0) {
    const Count first = (Count)blockIdx.x * THREADS * UNROLL + threadIdx.x;
    // When a thread stays in one column, what the rows share, such as a bias, is loaded once.
    constexpr Count PER_ROW = VECTORS_PER_ROW + !VECTORS_PER_ROW;
    auto column_of = [&](int u) { return Index((THREADS % PER_ROW == 0 ? first : first + u * THREADS) % PER_ROW * VECTOR); };
    auto row_of = [&](int u) { return Index((first + u * THREADS) / PER_ROW); };
    Real runs[UNROLL][VECTOR];
    // Clamping instead of branching lets every load be in flight before the first store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++) apply_chain(runs[u], tensors, min(row_of(u), BATCH - 1), 0, column_of(u));
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
      if (row_of(u) < BATCH) store_outputs(runs[u], tensors, row_of(u), 0, column_of(u));
  }
  if constexpr (TAIL > 0) {
    for (Index i = (Index)blockIdx.x * THREADS + threadIdx.x; i < BATCH * TAIL; i += (Index)gridDim.x * THREADS) {
      const Real one[1] = {};
      finish(one, tensors, i / TAIL, 0, N - TAIL + i % TAIL);
    }
  }
  // So that waiting for the last copy is waiting for them all.
  if (IS_COPY && blockIdx.x == 0) wait_for_the_last_kernel();
}
