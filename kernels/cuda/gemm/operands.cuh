// Gives both operands of a GEMM one interface, in which `row` means m for A and n for B. A call has
// `actual_rows` of an operand's ROWS, which is always a multiple of ROWS_MULTIPLE.
#pragma once
#include "epilogue.cuh"
#include "k_range.h"

// How an operand is accessed along its major axis, which is k if it is K-major and its rows otherwise. vectors.cuh
// explains the three numbers.
template <long long STRIDE_, int ALIGN_, int VECTOR_WIDTH_> struct MajorAxis {
  static constexpr long long STRIDE = STRIDE_;
  static constexpr int ALIGN = ALIGN_, VECTOR_WIDTH = VECTOR_WIDTH_;
};

struct OperandA : MajorAxis<A_ALONG_MAJOR> {
  using Type = TypeA;
  static constexpr bool K_MAJOR = A_K_MAJOR;
  static constexpr Index ROWS = M, ROWS_MULTIPLE = M_MULTIPLE;
  static INLINE Index actual_rows(const Tensors& tensors) { return ACTUAL_M(tensors); }
  static INLINE Place at(Index batch, Index row, Index k) { return Place(A_OFFSET(batch, row, 0, k), A_INSIDE(batch, row, 0, k)); }
  static INLINE const Type* tensor(const Tensors& tensors, Index) { return tensors.A_TENSOR; }
};

struct OperandB : MajorAxis<B_ALONG_MAJOR> {
  using Type = TypeB;
  static constexpr bool K_MAJOR = B_K_MAJOR;
  static constexpr Index ROWS = N, ROWS_MULTIPLE = N;
  static INLINE Index actual_rows(const Tensors&) { return N; }
  static INLINE Place at(Index batch, Index row, Index k) { return Place(B_OFFSET(batch, 0, row, k), B_INSIDE(batch, 0, row, k)); }
  static INLINE const Type* tensor(const Tensors& tensors, Index) { return tensors.B_TENSOR; }
};

#if B_COUNT == 1
template <int RUN> using InterleavedB = OperandB;
#else
// A gated matmul's two Bs as one operand, in which RUN columns of the first alternate with the same columns of the
// second. A kernel picks the RUN that gives both products of an output to one thread.
template <int RUN> struct InterleavedB : OperandB {
  static constexpr Index ROWS = 2 * RUN * ceil_div(N, RUN), ROWS_MULTIPLE = ROWS;
  static INLINE Index actual_rows(const Tensors&) { return ROWS; }
  static constexpr int VECTOR_WIDTH = K_MAJOR ? OperandB::VECTOR_WIDTH : smaller(RUN, OperandB::VECTOR_WIDTH);
  static INLINE Place at(Index batch, Index row, Index k) {
    const Index n = (Count)row / (2 * RUN) * RUN + (Count)row % RUN;
    const Place place = OperandB::at(batch, n, k);
    return Place(place.offset, place.inside && (N % RUN == 0 || n < N));
  }
  static INLINE const Type* tensor(const Tensors& tensors, Index row) { return B_POINTER(tensors, (Count)row / RUN % 2); }
};
#endif
