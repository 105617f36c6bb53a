// The largest element of each row, or NaN if it has one. rows.h describes the knobs.
#define NORMALISES 0
#define HAS_SECOND_SUM 0
#define START -INFINITY
#include "rows.h"

INLINE double first_term(float x) { return x; }
INLINE double combine(double a, double b) { return (a > b) | (a != a) ? a : b; }

INLINE Coefficients coefficients_of(double largest, double unused) {
  (void)unused;
  return (Coefficients){.centre = largest};
}

INLINE float output_of(float unused, Coefficients row) {
  (void)unused;
  return row.centre;
}
