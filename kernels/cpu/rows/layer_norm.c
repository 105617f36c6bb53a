// LayerNorm, whose weight and bias are part of the epilogue. The solver defines EPS, and rows.h describes the knobs.
#define NORMALISES 1
#define HAS_SECOND_SUM 1
#define START 0
#include "rows.h"

INLINE double first_term(float x) { return x; }
INLINE double combine(double a, double b) { return a + b; }

// The mean is held as two floats, so that far from zero it keeps the digits that matter beside the spread.
INLINE Coefficients coefficients_of(double sum, double squares) {
  const double mean = sum / LENGTH;
  return (Coefficients){.centre = mean, .offset = mean - (float)mean, .scale = 1 / sqrt(squares / LENGTH + EPS)};
}

INLINE float second_term(float* kept, Coefficients row) {
  *kept = (*kept - row.centre) - row.offset;
  return *kept * *kept;
}

INLINE float output_of(float centred, Coefficients row) { return centred * row.scale; }
