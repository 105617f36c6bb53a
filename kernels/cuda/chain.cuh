// The fused pointwise chain and the store of its result, over the macros of the generated problem.h.
#pragma once
#include "runs.cuh"
#include "pointwise_ops.h"
#include "problem.h"

// Turns COUNT products of one row, from column n, into outputs. They must all lie inside the problem.
template <int COUNT> INLINE void apply_chain(float (&run)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
#define LOAD(name, type, offset, stride, align) \
  float name##_run[COUNT];                      \
  load_run<stride, align>(name##_run, tensors.name + (offset));
  FOR_EACH_INPUT(LOAD)
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
#if HAS_PRODUCT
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
  store_run<OUT_STRIDE_N, OUT_ALIGN>(tensors.out + OUT_OFFSET(batch, m, n), run);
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
