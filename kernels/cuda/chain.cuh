// The fused pointwise chain and the store of its result, over the macros of the generated problem.h.
#pragma once
#include "runs.cuh"
#include "pointwise_ops.h"
#include "problem.h"

struct Place {
  Index offset;
  bool inside;
  INLINE Place(Index offset, bool inside) : offset(offset), inside(inside) {}
};

// A run of operand A or B along n.
#define LOAD_OPERAND(letter, run, batch, m, n, k)                                                    \
  gather<letter##_ALONG_N>(run, tensors.letter##_TENSOR, [&](int column) {                           \
    return Place(letter##_OFFSET(batch, m, (n) + column, k), letter##_INSIDE(batch, m, (n) + column, k)); \
  })

#ifdef FP16_ALT
template <class T> INLINE Sum in_mode(Sum operand) { return FP16_ALT && same_type<T, f16> ? (Sum)ROUNDED(bf16, operand) : operand; }
#endif

// Turns COUNT values of the core, in one row from column `first`, into outputs. They must lie within M by N.
template <int COUNT> INLINE void apply_chain(Real (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index first) {
#define LOAD(name, type, offset, inside, ...)                    \
  Real name##_run[COUNT];                                        \
  gather<__VA_ARGS__>(name##_run, tensors.name, [&](int i) {     \
    [[maybe_unused]] const Index n = first + i;                  \
    return Place(offset, inside);                                \
  });
  FOR_EACH_INPUT(LOAD)
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
#if HAS_CORE
    const Real t0 = run[i];
#endif
#define PICK(name, ...) const Real name = name##_run[i];
    FOR_EACH_INPUT(PICK)
#define STEP(name, op, ...) const Real name = op_##op(__VA_ARGS__);
    FOR_EACH_STEP(STEP)
    run[i] = RESULT;
  }
#undef LOAD
#undef PICK
#undef STEP
}

// Sends for the first row of the chain's inputs, which is all of a bias, so that the epilogue does not wait for memory.
// More would cost time: L2 serves the prefetches of a line one by one, and a whole input's delay the operands.
INLINE void prefetch_chain(const Tensors& tensors, Index batch, Index m, Index n) {
#define SEND_FOR(name, type, offset, inside, ...) if (batch == 0 && m == 0 && (inside)) prefetch_to_l2(tensors.name + offset);
  FOR_EACH_INPUT(SEND_FOR)
#undef SEND_FOR
}

template <class Value, int COUNT> INLINE void store_outputs(const Value (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
  scatter<OUT_ALONG_N>(tensors.out, run, [&](int i) { return Place(OUT_OFFSET(batch, m, n + i), OUT_INSIDE(batch, m, n + i)); });
}

// Applies the chain to a run and stores it, dropping whatever lies outside the problem.
template <class Value, int COUNT> INLINE void finish(const Value (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
  if (m >= M) return;
  if (n + COUNT <= N) {
#if HAS_CHAIN
    Real results[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) results[i] = run[i];
    apply_chain(results, tensors, batch, m, n);
    store_outputs(results, tensors, batch, m, n);
#else
    store_outputs(run, tensors, batch, m, n);
#endif
  } else if constexpr (N % COUNT != 0) {
#pragma unroll
    for (int i = 0; i < N % COUNT; i++) {
      const Value one[1] = {run[i]};
      if (n < N) finish(one, tensors, batch, m, n + i);
    }
  }
}
