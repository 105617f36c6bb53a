// LayerNorm, whose weight and bias are part of the epilogue. The solver defines EPS, and rows.cuh describes the knobs.
//
// The sums are of the distances from a centre, which is the mean as far as f32 holds it. So the variance does not
// cancel when the mean is far from zero, and the sum of the distances restores the digits that the centre lacks.
#include "rows.cuh"

struct LayerNorm {
  static constexpr bool NORMALISES = true;
  float count = 0, centre = 0, sum = 0, squares = 0;

  template <class Values> static INLINE LayerNorm of(const Values& values) {
    const float count = values.count(), centre = __fdividef(values.sum([](float x) { return x; }), fmaxf(count, 1));
    const float2 sums = values.sums([=](float x) { return float2{x - centre, (x - centre) * (x - centre)}; });
    return {count, centre, sums.x, sums.y};
  }

  INLINE LayerNorm about(float new_centre) const {
    const float shift = centre - new_centre, new_sum = sum + count * shift;
    return {count, new_centre, new_sum, squares + shift * (sum + new_sum)};
  }

  INLINE LayerNorm merged(LayerNorm other) const {
    const float both = count + other.count;
    const float middle = centre + (other.centre - centre) * __fdividef(other.count, fmaxf(both, 1));
    const LayerNorm a = about(middle), b = other.about(middle);
    return {both, middle, a.sum + b.sum, a.squares + b.squares};
  }

  struct Normaliser {
    float centre, scale, offset;
    INLINE float operator()(float x) const { return (x - centre) * scale + offset; }
  };

  INLINE Normaliser result() const {
    const float rest = sum * (1.0f / LENGTH), variance = squares * (1.0f / LENGTH) - rest * rest;
    const float scale = rsqrtf(op_max(variance, 0) + EPS);
    return {centre, scale, -rest * scale};
  }
};
