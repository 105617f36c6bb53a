// Computes the bounds on the outputs of RMSNorm.
#include "reference_rows.cuh"

REFERENCE {
  FOR_EACH_ROW {
    Total squares;
    FOR_EACH_VALUE {
      const Estimate x = OPERAND;
      squares.add(DO(mul, x, x), bounds);
    }
    const Estimate spread = DO(sqrt, DO(add, DO(div, squares.whole(), (double)REDUCED), EPS));
    FOR_EACH_VALUE WRITE(m, n, DO(div, OPERAND, spread));
  }
}
