// The mean of each row. rows.cuh describes the knobs.
#include "rows.cuh"

struct Mean {
  static constexpr bool NORMALISES = false;
  float sum = 0;

  template <class Values> static INLINE Mean of(const Values& values) {
    return {values.sum([](float x) { return x; })};
  }

  INLINE Mean merged(Mean other) const { return {sum + other.sum}; }
  INLINE float result() const { return sum / (float)LENGTH; }
};
