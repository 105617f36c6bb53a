// The epilogue: the pointwise operations that are fused after the anchor operation, and the store of their result. The
// generated problem.h lists those operations and their inputs as macros.
#pragma once
#include "numbers.h"
#include "pointwise_ops.h"
#include "problem.h"

#ifdef B_TENSOR
INLINE Accumulator read_a(TypeA x) {
  return FP16_ALT && A_IS_F16 ? (Accumulator)ROUNDED(bf16, WIDEN(TypeA, x)) : (Accumulator)WIDEN(TypeA, x);
}
INLINE Accumulator read_b(TypeB x) {
  return FP16_ALT && B_IS_F16 ? (Accumulator)ROUNDED(bf16, WIDEN(TypeB, x)) : (Accumulator)WIDEN(TypeB, x);
}
#endif

// The epilogue's result for one element. `anchor` is the anchor operation's result, if there is one, and `u0` is a
// gated matmul's second product.
INLINE Real gated_epilogue_at(const Tensors* tensors, Real anchor, Real u0, long batch, long m, long n) {
  (void)tensors, (void)anchor, (void)u0, (void)batch, (void)m, (void)n;
#if READS_ANCHOR
  const Real t0 = anchor;
#endif
#define LOAD(name, type, offset, inside, ...) const Real name = inside ? widen_##type(tensors->name[offset]) : 0;
  FOR_EACH_INPUT(LOAD)
#define STEP(name, op, ...) const Real name = op_##op(__VA_ARGS__);
  FOR_EACH_STEP(STEP)
  return RESULT;
}

INLINE Real epilogue_at(const Tensors* tensors, Real anchor, long batch, long m, long n) {
  return gated_epilogue_at(tensors, anchor, 0, batch, m, n);
}

// Computes and stores `count` outputs of one row, from column `first`. With no anchor operation, `acc` is not read.
// A gated matmul's two products alternate in it.
INLINE void store_row_with_epilogue(const Tensors* shared, const Accumulator* restrict acc, long batch, long m, long first, long count) {
  const Tensors tensors = *shared;  // a local copy, which no store can alias
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (long n = first; n < first + count; n++)
    if (OUT_INSIDE(batch, m, n)) {
      const Real anchor = READS_ANCHOR ? acc[B_COUNT * (n - first)] : 0, second = B_COUNT == 2 ? acc[2 * (n - first) + 1] : 0;
      tensors.out[OUT_OFFSET(batch, m, n)] = NARROW(TypeOut, gated_epilogue_at(&tensors, anchor, second, batch, m, n));
    }
}
