// RMSNorm, whose weight is part of the epilogue. The solver defines EPS, and rows.h describes the knobs.
#define NORMALISES 1
#define HAS_SECOND_SUM 0
#define START 0
#include "rows.h"

INLINE double first_term(float x) { return (double)x * x; }
INLINE double combine(double a, double b) { return a + b; }

INLINE Coefficients coefficients_of(double squares, double unused) {
  (void)unused;
  return (Coefficients){.scale = 1 / sqrt(squares / LENGTH + EPS)};
}

INLINE float output_of(float x, Coefficients row) { return x * row.scale; }
