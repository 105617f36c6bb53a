// Computes each output by one loop over K that reads straight from global memory. It serves convolutions of any shape,
// pools, and the reduction that follows a split-K GEMM.
//
// Knobs: a thread computes VECTOR columns of one row, and K_LANES threads share the loop over K.
// The solver also defines:
//   THREADS     the threads in a block
//   COMBINE     how the terms are reduced, from the enum below
//   ROWS_FIRST  whether neighbouring threads differ in m, which coalesces the stores when m is contiguous
#include "epilogue.cuh"
#include "k_range.h"
#include "dependent_launch.cuh"

enum { PRODUCTS, SUM, MAXIMUM, MEAN, MEAN_INSIDE };

constexpr int VECTORS_PER_BLOCK = THREADS / K_LANES;
constexpr Index VECTORS_PER_ROW = N / VECTOR, VECTORS = BATCH * M * VECTORS_PER_ROW;
// When a short loop is fully unrolled, its divisions become constants and all its loads are in flight at once.
constexpr long long ITERATIONS = ceil_div(K, K_LANES * SPLITS);
constexpr int UNROLL = ITERATIONS > 0 && ITERATIONS <= 27 ? ITERATIONS : 4;

static_assert(N % VECTOR == 0, "a row is made of whole vectors");
static_assert(THREADS % K_LANES == 0, "the threads that share an output are in one block");

INLINE Accumulator combine(Accumulator total, Accumulator term) {
  return COMBINE == MAXIMUM ? (Accumulator)op_max(total, term) : total + term;
}

// Finds the maxima of 16-bit values two at a time, without widening them, or a pool would be bound by its arithmetic.
template <long long STRIDE, int ALIGN, int VECTOR_WIDTH, class T = TypeA, int PAIRS = VECTOR / 2>
INLINE bool take_packed_maxima(Accumulator (&acc)[VECTOR], const Tensors& tensors, Index batch, Index m, Index n) {
#if __CUDA_ARCH__ >= 800
  constexpr bool IS_ONE_LOAD = access_width<T, smaller(VECTOR, VECTOR_WIDTH), STRIDE, ALIGN> == VECTOR;
  if constexpr (COMBINE == MAXIMUM && K_LANES == 1 && sizeof(T) == 2 && PAIRS > 0 && IS_ONE_LOAD) {
    constexpr unsigned LOWEST = same_type<T, f16> ? 0xfc00fc00 : 0xff80ff80;  // two negative infinities
    unsigned maxima[PAIRS];
    for (unsigned& pair : maxima) pair = LOWEST;
#pragma unroll UNROLL
    for (Index k = 0; k < K; k++) {
      const bool inside = A_INSIDE(batch, m, n, k);
      unsigned pairs[PAIRS];
      load_bits(pairs, tensors.A_TENSOR + A_OFFSET(batch, m, n, k), inside);
#pragma unroll
      for (int i = 0; i < PAIRS; i++) {
        const unsigned pair = inside ? pairs[i] : LOWEST;
        if constexpr (same_type<T, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(maxima[i]) : "r"(pair));
        else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(maxima[i]) : "r"(pair));
      }
    }
#pragma unroll
    for (int i = 0; i < PAIRS; i++) widen_pair<T>(maxima[i], acc[2 * i], acc[2 * i + 1]);
    return true;
  }
#endif
  return false;
}

// Adds a lane's share of split-K's partial sums. The kernel waits for the GEMM, so its time is all latency: every load
// is in flight before the first is used.
INLINE bool add_partial_sums(Accumulator (&acc)[VECTOR], const Tensors& tensors, Index batch, Index m, Index n, int lane) {
  if constexpr (COMBINE == SUM) {
    const Accumulator* const partials = (const Accumulator*)tensors.A_TENSOR;
    pdl_launch_dependents();
    prefetch_epilogue_inputs(tensors, batch, m, n);
    // This has the parameters and the address translations cached by the time that they are needed.
    if (threadIdx.x == 0) prefetch_to_l2(partials + A_OFFSET(batch, m, n, 0)), prefetch_to_l2(tensors.out);
    pdl_wait();
#pragma unroll UNROLL
    for (int i = 0, k = lane; i < ITERATIONS; i++, k += K_LANES) {
      Accumulator terms[VECTOR] = {};
      if (i + 1 < ITERATIONS || k < K) load_coherent(terms, partials + A_OFFSET(batch, m, n, k));
#pragma unroll
      for (int j = 0; j < VECTOR; j++) acc[j] += terms[j];
    }
  }
  return COMBINE == SUM;
}

// Without a least number of blocks, ptxas keeps to 32 registers, and so cannot keep all the partial sums in flight.
extern "C" __global__ void __launch_bounds__(THREADS, COMBINE == SUM ? 2 : 0) direct(const Tensors tensors) {
  const int slot = threadIdx.x % VECTORS_PER_BLOCK, lane = K_LANES > 1 ? threadIdx.x / VECTORS_PER_BLOCK : 0;
  const Index wanted = (Index)blockIdx.x * VECTORS_PER_BLOCK + slot;
  const Count vector = min(wanted, VECTORS - 1);
  const Index batch = vector / (M * VECTORS_PER_ROW);
  const Index wanted_m = ROWS_FIRST ? vector % M : vector / VECTORS_PER_ROW % M;
  // Threads that share a sum all have to reach its barrier, so those past a varying size repeat the last row.
  if (SIZE_VARIES && K_LANES == 1 && wanted_m >= ACTUAL_M(tensors)) return;
  const Index m = SIZE_VARIES ? min(wanted_m, ACTUAL_M(tensors) - 1) : wanted_m;
  const Index n = (ROWS_FIRST ? vector / M % VECTORS_PER_ROW : vector % VECTORS_PER_ROW) * VECTOR;

  const Accumulator identity = COMBINE == MAXIMUM ? (Accumulator)-INFINITY : 0;
  Accumulator acc[VECTOR], count = 0;
#pragma unroll
  for (int i = 0; i < VECTOR; i++) acc[i] = identity;
  const bool is_done = add_partial_sums(acc, tensors, batch, m, n, lane) || take_packed_maxima<A_ALONG_N>(acc, tensors, batch, m, n);
  const KRange steps = is_done ? KRange{0, 0} : k_range_of(batch, 1);
#pragma unroll UNROLL
  for (Index k = steps.first + lane; k < steps.end; k += K_LANES) {
    Accumulator terms[VECTOR];
    LOAD_OPERAND(A, terms, batch, m, n, k);
#ifdef B_TENSOR
    Accumulator factors[VECTOR];
    LOAD_OPERAND(B, factors, batch, m, n, k);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) acc[i] += round_if_fp16_alt<TypeA>(terms[i]) * round_if_fp16_alt<TypeB>(factors[i]);
#else
    const bool inside = A_INSIDE(batch, m, n, k);
    count += inside;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) acc[i] = combine(acc[i], COMBINE == MAXIMUM && !inside ? identity : terms[i]);
#endif
  }

  if constexpr (K_LANES > 1) {
    __shared__ Accumulator partials[VECTOR + 1][THREADS];
#pragma unroll
    for (int i = 0; i < VECTOR; i++) partials[i][threadIdx.x] = acc[i];
    if (COMBINE == MEAN_INSIDE) partials[VECTOR][threadIdx.x] = count;
    __syncthreads();
    if (lane > 0) return;
#pragma unroll
    for (int other = VECTORS_PER_BLOCK; other < THREADS; other += VECTORS_PER_BLOCK) {
#pragma unroll
      for (int i = 0; i < VECTOR; i++) acc[i] = combine(acc[i], partials[i][other + slot]);
      if (COMBINE == MEAN_INSIDE) count += partials[VECTOR][other + slot];
    }
  }
  if constexpr (COMBINE == MEAN || COMBINE == MEAN_INSIDE) {
#pragma unroll
    for (int i = 0; i < VECTOR; i++) acc[i] /= COMBINE == MEAN ? (float)K : count;
  }
  if (wanted < VECTORS) store_with_epilogue(acc, tensors, batch, wanted_m, n);
}
