// Softmax. rows.cuh describes the knobs.
#include "rows.cuh"

// e^(x - largest). Subtracting before scaling keeps every digit of the difference, and cannot overflow upwards.
INLINE float exp_below(float largest, float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"((x - largest) * 1.4426950408889634f));
  return power;
}

struct Softmax {
  static constexpr bool NORMALISES = true;
  // The maximum stays finite, so that a part of a row that is all -inf has a sum of 0 and not NaN.
  float largest = -3.4028234663852886e38f, sum = 0;

  template <class Values> static INLINE Softmax of(const Values& values) {
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    const float largest = values.reduce(Softmax().largest, larger, larger);
    return {largest, values.sum([=](float x) { return exp_below(largest, x); })};
  }

  INLINE Softmax merged(Softmax other) const {
    const float both = fmaxf(largest, other.largest);
    return {both, sum * exp_below(both, largest) + other.sum * exp_below(both, other.largest)};
  }

  struct Normaliser {
    float largest, scale;
    INLINE float operator()(float x) const { return exp_below(largest, x) * scale; }
  };

  INLINE Normaliser result() const { return {largest, __fdividef(1, sum)}; }
};
