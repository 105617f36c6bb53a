// Computes the bounds on the outputs of softmax.
#include "reference_rows.cuh"

// A masked element's power is 0, but an infinity would leave the row's bounds open.
INLINE Estimate power(Estimate x, double largest, const Bounds& bounds) {
  return x.value == -INFINITY ? Estimate(0) : DO(exp, DO(sub, x, largest));
}

REFERENCE {
  FOR_EACH_ROW {
    double largest = -INFINITY;
    FOR_EACH_VALUE largest = fmax(largest, OPERAND.value);
    largest = block_max(largest);
    Total powers;
    FOR_EACH_VALUE powers.add(power(OPERAND, largest, bounds), bounds);
    const Estimate sum = powers.whole();
    FOR_EACH_VALUE WRITE(m, n, DO(div, power(OPERAND, largest, bounds), sum));
  }
}
