// Computes the bounds on the outputs of amax.
#include "reference_rows.cuh"

REFERENCE {
  FOR_EACH_ROW {
    double largest = -INFINITY, highest = -INFINITY;
    FOR_EACH_VALUE {
      const Estimate x = OPERAND;
      largest = fmax(largest, x.value);
      highest = fmax(highest, isfinite(x.radius) ? x.value + x.radius : INFINITY);
    }
    largest = block_max(largest), highest = block_max(highest);
    if (threadIdx.x == 0) WRITE_FOR_ROW(Estimate(largest, highest - largest));
  }
}
