// The epilogue: the pointwise operations that are fused after the anchor operation, and the store of their result. The
// generated problem.h lists those operations and their inputs as macros.
#pragma once
#include "vectors.cuh"
#include "pointwise_ops.h"
#include "problem.h"

// Where an element lies in a tensor, and whether it is inside the tensor's bounds.
struct Place {
  Index offset;
  bool inside;
  INLINE Place(Index offset, bool inside) : offset(offset), inside(inside) {}
};

// Loads consecutive columns of operand A or B, starting at column n.
#define LOAD_OPERAND(letter, values, batch, m, n, k)                                                      \
  gather<letter##_ALONG_N>(values, tensors.letter##_TENSOR, [&](int column) {                             \
    return Place(letter##_OFFSET(batch, m, (n) + column, k), letter##_INSIDE(batch, m, (n) + column, k)); \
  })

#ifdef FP16_ALT
// In fp16_alt mode, f16 operands are rounded to bf16 before they are multiplied.
template <class T> INLINE Accumulator round_if_fp16_alt(Accumulator operand) {
  return FP16_ALT && same_type<T, f16> ? (Accumulator)ROUNDED(bf16, operand) : operand;
}
#endif

// Applies the epilogue in place to COUNT results of the anchor operation, which lie in one row from column `first`.
// They must all be within M by N. A gated matmul passes its second product's results as `seconds`.
template <int COUNT, class Value = Real>
INLINE void apply_epilogue(Real (&values)[COUNT], const Tensors& tensors, Index batch, Index m, Index first,
                           const Value* seconds = nullptr) {
#define LOAD(name, type, offset, inside, ...)                   \
  Real name##_values[COUNT];                                    \
  gather<__VA_ARGS__>(name##_values, tensors.name, [&](int i) { \
    [[maybe_unused]] const Index n = first + i;                 \
    return Place(offset, inside);                               \
  });
  FOR_EACH_INPUT(LOAD)
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
#if READS_ANCHOR
    const Real t0 = values[i];
#endif
#if B_COUNT == 2
    const Real u0 = seconds[i];
#endif
#define PICK(name, ...) const Real name = name##_values[i];
    FOR_EACH_INPUT(PICK)
#define STEP(name, op, ...) const Real name = op_##op(__VA_ARGS__);
    FOR_EACH_STEP(STEP)
    values[i] = RESULT;
  }
#undef LOAD
#undef PICK
#undef STEP
}

// Prefetches the first row of each epilogue input into L2, so that the epilogue does not wait for DRAM. That row is the
// whole of a bias. Prefetching more is slower: L2 serves the prefetches of one line one at a time, and those of a whole
// input would delay the operands' loads.
INLINE void prefetch_epilogue_inputs(const Tensors& tensors, Index batch, Index m, Index n) {
#define PREFETCH_INPUT(name, type, offset, inside, ...) if (batch == 0 && m == 0 && (inside)) prefetch_to_l2(tensors.name + offset);
  FOR_EACH_INPUT(PREFETCH_INPUT)
#undef PREFETCH_INPUT
}

template <class Value, int COUNT>
INLINE void store_outputs(const Value (&values)[COUNT], const Tensors& tensors, Index batch, Index m, Index n) {
  scatter<OUT_ALONG_N>(tensors.out, values, [&](int i) { return Place(OUT_OFFSET(batch, m, n + i), OUT_INSIDE(batch, m, n + i)); });
}

// Applies the epilogue to consecutive columns and stores them, skipping any that lie outside M by N.
template <class Value, int COUNT>
INLINE void store_with_epilogue(const Value (&values)[COUNT], const Tensors& tensors, Index batch, Index m, Index n,
                                const Value* seconds = nullptr) {
  if (m >= ACTUAL_M(tensors)) return;
  if (n + COUNT <= N) {
#if HAS_EPILOGUE
    Real results[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) results[i] = values[i];
    apply_epilogue(results, tensors, batch, m, n, seconds);
    store_outputs(results, tensors, batch, m, n);
#else
    store_outputs(values, tensors, batch, m, n);
#endif
  } else if constexpr (N % COUNT != 0) {
#pragma unroll
    for (int i = 0; i < N % COUNT; i++) {
      const Value one[1] = {values[i]};
      if (n < N) store_with_epilogue(one, tensors, batch, m, n + i, seconds + i);
    }
  }
}
