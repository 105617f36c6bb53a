// The two operands of a product under one interface, in which `row` is m for A and n for B.
#pragma once
#include "chain.cuh"
#include "depth.h"

// How an operand is read along its lines: along k if it is K-major, and else along its rows.
template <long long STRIDE_, int ALIGN_, int RUN_> struct Lines {
  static constexpr long long STRIDE = STRIDE_;
  static constexpr int ALIGN = ALIGN_, RUN = RUN_;
};

struct OperandA : Lines<A_ALONG_LINES> {
  using Type = TypeA;
  static constexpr bool K_MAJOR = A_K_MAJOR;
  static constexpr Index ROWS = M;
  static INLINE Place at(Index batch, Index row, Index k) { return Place(A_OFFSET(batch, row, 0, k), A_INSIDE(batch, row, 0, k)); }
};

struct OperandB : Lines<B_ALONG_LINES> {
  using Type = TypeB;
  static constexpr bool K_MAJOR = B_K_MAJOR;
  static constexpr Index ROWS = N;
  static INLINE Place at(Index batch, Index row, Index k) { return Place(B_OFFSET(batch, 0, row, k), B_INSIDE(batch, 0, row, k)); }
};
