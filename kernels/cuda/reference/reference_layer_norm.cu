// Computes the bounds on the outputs of LayerNorm.
#include "reference_rows.cuh"

INLINE double row_mean(double own_sum) { return block_sum(own_sum) / REDUCED; }

REFERENCE {
  FOR_EACH_ROW {
    double sum = 0, sum_error = 0, squares = 0, squares_error = 0;
    FOR_EACH_VALUE sum += OPERAND.value;
    const double centre = row_mean(sum);
    FOR_EACH_VALUE {
      const Estimate x = OPERAND;
      const double distance = fabs(x.value - centre);
      sum_error += x.radius + bounds.anchor_radius * distance;
      squares += distance * distance;
      squares_error += 4 * bounds.anchor_radius * distance * distance + x.radius * (2 * distance + x.radius);
    }
    const Estimate mean(centre, row_mean(sum_error) + bounds.step_radius * fabs(centre));
    const double variance = row_mean(squares), variance_error = row_mean(squares_error) + mean.radius * mean.radius;
    const Estimate spread = DO(sqrt, DO(add, Estimate(variance, variance_error), EPS));
    FOR_EACH_VALUE WRITE(m, n, DO(div, DO(sub, OPERAND, mean), spread));
  }
}
