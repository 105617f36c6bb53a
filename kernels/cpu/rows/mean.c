// The mean of each row. rows.h describes the knobs.
#define NORMALISES 0
#define HAS_SECOND_SUM 0
#define START 0
#include "rows.h"

INLINE double first_term(float x) { return x; }
INLINE double combine(double a, double b) { return a + b; }

INLINE Coefficients coefficients_of(double sum, double unused) {
  (void)unused;
  return (Coefficients){.centre = sum / (double)LENGTH};
}

INLINE float output_of(float unused, Coefficients row) {
  (void)unused;
  return row.centre;
}
