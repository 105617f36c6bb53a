// Computes the bounds on the outputs of a mean.
#include "reference_rows.cuh"

REFERENCE {
  FOR_EACH_ROW {
    Total total;
    FOR_EACH_VALUE total.add(OPERAND, bounds);
    const Estimate sum = total.whole();
    if (threadIdx.x == 0) WRITE_FOR_ROW(DO(div, sum, (double)REDUCED));
  }
}
