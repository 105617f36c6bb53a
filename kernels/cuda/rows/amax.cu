// The largest element of each row, or NaN if it has one. rows.cuh describes the knobs.
#include "rows.cuh"

INLINE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return op_max(a, b);
#endif
}

struct Amax {
  static constexpr bool NORMALISES = false;
  float largest = -INFINITY;

  template <class Values> static INLINE Amax of(const Values& values) {
    const auto larger = [](float a, float b) { return larger_or_nan(a, b); };
    return {values.reduce(-INFINITY, larger, larger)};
  }

  INLINE Amax merged(Amax other) const { return {larger_or_nan(largest, other.largest)}; }
  INLINE float result() const { return largest; }
};
