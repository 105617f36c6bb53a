// Fused pointwise operations with no anchor. The problem is BATCH rows of N elements, where N is the contiguous extent
// of the output.
//
// Knobs: a block has THREADS threads, and each of them computes UNROLL vectors of VECTOR elements.
// The solver also defines IS_COPY, which is set if the kernel copies an operand into the workspace for a later kernel.
// Such copies overlap each other by programmatic dependent launch. Otherwise it defines DEPENDENT_LAUNCH, and the kernel
// may start while the one before it in a plan is running.
#define COHERENT_LOADS DEPENDENT_LAUNCH
#include "epilogue.cuh"
#include "dependent_launch.cuh"

constexpr Index VECTORS_PER_ROW = N / VECTOR, VECTORS = BATCH * VECTORS_PER_ROW;
constexpr Index TAIL = N % VECTOR;

static_assert(M == 1 && !READS_ANCHOR, "the rows are the batch, and every value comes from an input");

extern "C" __global__ void __launch_bounds__(THREADS) pointwise(const Tensors tensors) {
  pdl_launch_dependents();
  if constexpr (!IS_COPY) pdl_wait();
  const Index rows = ACTUAL_BATCH(tensors);
  if (VECTORS > 0 && (!SIZE_VARIES || (Count)blockIdx.x * THREADS * UNROLL < rows * VECTORS_PER_ROW)) {
    const Count first = (Count)blockIdx.x * THREADS * UNROLL + threadIdx.x;
    // If a thread stays in one column, the compiler loads an input that the rows share, such as a bias, only once.
    constexpr Count PER_ROW = VECTORS_PER_ROW + !VECTORS_PER_ROW;
    auto column_of = [&](int u) { return Index((THREADS % PER_ROW == 0 ? first : first + u * THREADS) % PER_ROW * VECTOR); };
    auto row_of = [&](int u) { return Index((first + u * THREADS) / PER_ROW); };
    Real values[UNROLL][VECTOR];
    // Clamping instead of branching lets every load be in flight before the first store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++) apply_epilogue(values[u], tensors, min(row_of(u), rows - 1), 0, column_of(u));
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
      if (row_of(u) < rows) store_outputs(values[u], tensors, row_of(u), 0, column_of(u));
  }
  if constexpr (TAIL > 0) {
    for (Index i = (Index)blockIdx.x * THREADS + threadIdx.x; i < rows * TAIL; i += (Index)gridDim.x * THREADS) {
      const Real one[1] = {};
      store_with_epilogue(one, tensors, i / TAIL, 0, N - TAIL + i % TAIL);
    }
  }
  // The GEMM waits only for the last copy. Each copy therefore waits for the one before it, so that they have all
  // finished by then.
  if (IS_COPY && blockIdx.x == 0) pdl_wait();
}
