// A pointwise chain. The problem is BATCH rows of N elements, N being the output's contiguous run.
// Knobs: THREADS per block, VECTOR elements per access, UNROLL vectors per thread.
#include "chain.cuh"

constexpr Index VECTORS_PER_ROW = N / VECTOR, VECTORS = BATCH * VECTORS_PER_ROW;
constexpr Index TAIL = N % VECTOR;

extern "C" __global__ void __launch_bounds__(THREADS) pointwise(const Tensors tensors) {
  if constexpr (VECTORS > 0) {
    const Index first = (Index)blockIdx.x * THREADS * UNROLL + threadIdx.x;
    float runs[UNROLL][VECTOR];
    // Clamping instead of branching lets every load be in flight before the first store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
      const Index vector = min(first + u * THREADS, VECTORS - 1);
      apply_chain(runs[u], tensors, vector / VECTORS_PER_ROW, 0, vector % VECTORS_PER_ROW * VECTOR);
    }
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
      const Index vector = first + u * THREADS;
      if (vector < VECTORS) store_outputs(runs[u], tensors, vector / VECTORS_PER_ROW, 0, vector % VECTORS_PER_ROW * VECTOR);
    }
  }
  if constexpr (TAIL > 0) {
    for (Index i = (Index)blockIdx.x * THREADS + threadIdx.x; i < BATCH * TAIL; i += (Index)gridDim.x * THREADS) {
      float one[1];
      finish(one, tensors, i / TAIL, 0, N - TAIL + i % TAIL);
    }
  }
}
