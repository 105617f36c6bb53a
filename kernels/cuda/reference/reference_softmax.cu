// Computes the bounds on the outputs of softmax.
#include "reference_rows.cuh"

REFERENCE {
  FOR_EACH_ROW {
    double largest = -INFINITY;
    FOR_EACH_VALUE largest = fmax(largest, OPERAND.value);
    largest = block_max(largest);
    Total powers;
    FOR_EACH_VALUE powers.add(DO(exp, DO(sub, OPERAND, largest)), bounds);
    const Estimate sum = powers.whole();
    FOR_EACH_VALUE WRITE(m, n, DO(div, DO(exp, DO(sub, OPERAND, largest)), sum));
  }
}
