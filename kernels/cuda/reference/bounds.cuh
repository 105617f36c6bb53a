// What every reference kernel writes: the range in which each element of a correct result lies.
#pragma once
#include "numbers.cuh"

// A value, and a bound on how far f32 arithmetic may be from it.
struct Estimate {
  double value, radius;
  INLINE Estimate(double value, double radius = 0) : value(value), radius(radius) {}
};

// The expected, lowest and highest values of each of the problem's outputs, followed by the tolerances.
struct Bounds {
  struct { void *expected, *low, *high; } outputs[5];
  double anchor_radius, step_radius, of_terms, of_sum;

  template <class T> INLINE void write(int output, long long at, Estimate estimate) const {
    const bool is_open = !isfinite(estimate.radius);
    ((T*)outputs[output].expected)[at] = narrow<T>(estimate.value);
    ((T*)outputs[output].low)[at] = narrow<T>(is_open ? -(double)INFINITY : estimate.value - estimate.radius);
    ((T*)outputs[output].high)[at] = narrow<T>(is_open ? INFINITY : estimate.value + estimate.radius);
  }
};
