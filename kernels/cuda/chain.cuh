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
template <class T> INLINE float in_mode(float operand) { return FP16_ALT && same_type<T, f16> ? op_cast_bf16(operand) : operand; }
#endif

// Turns COUNT values of the core, in one row from column `first`, into outputs. They must lie within M by N.
template <int COUNT> INLINE void apply_chain(float (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index first) {
#define LOAD(name, type, offset, inside, ...)                    \
  float name##_run[COUNT];                                       \
  gather<__VA_ARGS__>(name##_run, tensors.name, [&](int i) {     \
    [[maybe_unused]] const Index n = first + i;                  \
    return Place(offset, inside);                                \
  });
  FOR_EACH_INPUT(LOAD)
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
#if HAS_CORE
    const float t0 = run[i];
#endif
#define PICK(name, ...) const float name = name##_run[i];
    FOR_EACH_INPUT(PICK)
#define STEP(name, op, ...) const float name = op_##op(__VA_ARGS__);
    FOR_EACH_STEP(STEP)
    run[i] = RESULT;
  }
#undef LOAD
#undef PICK
#undef STEP
}

template <int COUNT> INLINE void store_outputs(const float (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
  scatter<OUT_ALONG_N>(tensors.out, run, [&](int i) { return Place(OUT_OFFSET(batch, m, n + i), OUT_INSIDE(batch, m, n + i)); });
}

// Applies the chain to a run and stores it, dropping whatever lies outside the problem.
template <int COUNT> INLINE void finish(float (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
  if (m >= M) return;
  if (n + COUNT <= N) {
    apply_chain(run, tensors, batch, m, n);
    store_outputs(run, tensors, batch, m, n);
  } else if constexpr (N % COUNT != 0) {
#pragma unroll
    for (int i = 0; i < N % COUNT; i++) {
      float one[1] = {run[i]};
      if (n < N) finish(one, tensors, batch, m, n + i);
    }
  }
}
