// Softmax. rows.h describes the knobs.
#define NORMALISES 1
#define HAS_SECOND_SUM 1
#define START -INFINITY
#include "rows.h"

INLINE double first_term(float x) { return x; }
// A NaN need not survive here, because it reaches every output through the sum.
INLINE double combine(double a, double b) { return a > b ? a : b; }
INLINE Coefficients coefficients_of(double largest, double sum) { return (Coefficients){.centre = largest, .scale = 1 / sum}; }

// expf32 would give the smallest subnormal for what is masked by -inf, rather than 0.
INLINE float second_term(float* kept, Coefficients row) {
  const float below = *kept - row.centre, power = expf32(below);
  return *kept = below < -103.0f ? 0 : power;
}

INLINE float output_of(float power, Coefficients row) { return power * row.scale; }
