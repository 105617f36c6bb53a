// RMSNorm, whose weight is part of the epilogue. The solver defines EPS, and rows.cuh describes the knobs.
#include "rows.cuh"

struct RmsNorm {
  static constexpr bool NORMALISES = true;
  float squares = 0;

  template <class Values> static INLINE RmsNorm of(const Values& values) {
    return {values.sum([](float x) { return x * x; })};
  }

  INLINE RmsNorm merged(RmsNorm other) const { return {squares + other.squares}; }

  struct Normaliser {
    float scale;
    INLINE float operator()(float x) const { return x * scale; }
  };

  INLINE Normaliser result() const { return {rsqrtf(squares * (1.0f / LENGTH) + EPS)}; }
};
