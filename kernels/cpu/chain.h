// The fused pointwise chain and the store of its result, over the macros of the generated problem.h.
#pragma once
#include "numbers.h"
#include "pointwise_ops.h"
#include "problem.h"

#ifdef B_TENSOR
INLINE Sum read_a(TypeA x) { return FP16_ALT && A_IS_F16 ? (Sum)ROUNDED(bf16, WIDEN(TypeA, x)) : (Sum)WIDEN(TypeA, x); }
INLINE Sum read_b(TypeB x) { return FP16_ALT && B_IS_F16 ? (Sum)ROUNDED(bf16, WIDEN(TypeB, x)) : (Sum)WIDEN(TypeB, x); }
#endif

// The chain's value for one element. `core` is that of the operation ahead of the chain, if there is one.
INLINE Real chain_at(const Tensors* tensors, Real core, long batch, long m, long n) {
  (void)tensors, (void)core, (void)batch, (void)m, (void)n;
#if HAS_CORE
  const Real t0 = core;
#endif
#define LOAD(name, type, offset, inside, ...) const Real name = inside ? widen_##type(tensors->name[offset]) : 0;
  FOR_EACH_INPUT(LOAD)
#define STEP(name, op, ...) const Real name = op_##op(__VA_ARGS__);
  FOR_EACH_STEP(STEP)
  return RESULT;
}

// Computes and stores `count` outputs of one row, from column `first`. A chain alone has no products.
INLINE void finish_row(const Tensors* shared, const Sum* restrict products, long batch, long m, long first, long count) {
  const Tensors tensors = *shared;  // a local copy, which no store can alias
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (long n = first; n < first + count; n++)
    if (OUT_INSIDE(batch, m, n))
      tensors.out[OUT_OFFSET(batch, m, n)] = NARROW(TypeOut, chain_at(&tensors, HAS_CORE ? products[n - first] : 0, batch, m, n));
}
