// The fused pointwise chain and the store of its result, over the macros of the generated problem.h.
#pragma once
#include "numbers.h"
#include "pointwise_ops.h"
#include "problem.h"

// Computes and stores `count` outputs of one row, from column `first`. A chain alone has no products.
INLINE void finish_row(const Tensors* shared, const float* restrict products, long batch, long m, long first, long count) {
  const Tensors tensors = *shared;  // a local copy, which no store can alias
  (void)products, (void)batch, (void)m;
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (long n = first; n < first + count; n++) {
#if HAS_PRODUCT
    const float t0 = products[n - first];
#endif
#define LOAD(name, type, offset, ...) const float name = widen_##type(tensors.name[offset]);
    FOR_EACH_INPUT(LOAD)
#define STEP(name, op, ...) const float name = op_##op(__VA_ARGS__);
    FOR_EACH_STEP(STEP)
    tensors.out[OUT_OFFSET(batch, m, n)] = NARROW(TypeOut, RESULT);
  }
}
