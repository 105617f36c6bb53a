// Element types, conversions and f32 functions. None branches or calls libm, so loops over them vectorise.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))

typedef float f32;
typedef uint16_t f16;
typedef uint16_t bf16;
typedef double f64;
typedef uint8_t f8_e5m2, f8_e4m3, u8, u4;
typedef int8_t s8, s4;
typedef int32_t s32;

#define CEIL_DIV(count, step) (((count) + (step) - 1) / (step))
#define ROUND_UP(count, step) (CEIL_DIV(count, step) * (step))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

INLINE uint32_t bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

INLINE float float_of(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

INLINE float widen_f32(f32 x) { return x; }
INLINE f32 narrow_f32(float x) { return x; }
INLINE float widen_bf16(bf16 x) { return float_of((uint32_t)x << 16); }

INLINE bf16 narrow_bf16(float x) {
  const uint32_t bits = bits_of(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

INLINE float widen_f16(f16 x) {
  const uint32_t magnitude = x & 0x7fff, sign = (uint32_t)(x & 0x8000) << 16;
  const uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
  const uint32_t rebiased = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  return float_of(sign | (magnitude < 0x400 ? subnormal : rebiased));
}

INLINE f16 narrow_f16(float x) {
  const uint32_t magnitude = bits_of(x) & 0x7fffffff, sign = (bits_of(x) >> 16) & 0x8000;
  // Near 0.5, f32 values are spaced as f16's subnormals are, so adding it rounds them correctly.
  const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t normal = (magnitude - (112u << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const uint32_t finite = magnitude < 113u << 23 ? subnormal : SMALLER(normal, 0x7c00u);
  return sign | (magnitude > 0x7f800000 ? 0x7e00 : finite);
}

#include "fp8.h"

INLINE double widen_f64(f64 x) { return x; }
INLINE f64 narrow_f64(double x) { return x; }
INLINE float widen_f8_e5m2(f8_e5m2 x) { return WIDEN_E5M2(x); }
INLINE float widen_f8_e4m3(f8_e4m3 x) { return WIDEN_E4M3(x); }
INLINE f8_e5m2 narrow_f8_e5m2(float x) { return NARROW_E5M2(x); }
INLINE f8_e4m3 narrow_f8_e4m3(float x) { return NARROW_E4M3(x); }

// Integers round to nearest even and saturate, and NaN becomes 0.
#define INTEGER(type, Wide, round, low, high)       \
  INLINE int32_t widen_##type(type x) { return x; } \
  INLINE type narrow_##type(Wide x) { return x != x ? 0 : (int32_t)round(x < low ? low : x > high ? high : x); }
INTEGER(s32, double, rint, INT32_MIN, INT32_MAX)
INTEGER(s8, float, rintf, -128, 127)
INTEGER(u8, float, rintf, 0, 255)
INTEGER(s4, float, rintf, -8, 7)
INTEGER(u4, float, rintf, 0, 15)

#define ROUNDED(type, x) widen_##type(narrow_##type(x))
#define WIDEN_SPELLED(type, x) widen_##type(x)
#define WIDEN(type, x) WIDEN_SPELLED(type, x)
#define NARROW_SPELLED(type, x) narrow_##type(x)
#define NARROW(type, x) NARROW_SPELLED(type, x)

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where seven terms of the series are enough.
INLINE float expf32(float x) {
  x = x > 89.0f ? 89.0f : x;
  x = x < -104.0f ? -104.0f : x;
  const float shifted = x * 1.44269504f + 0x1.8p23f;  // leaves n in the low bits
  const float whole = shifted - 0x1.8p23f;
  const float r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
  const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  const float series = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * tail)));
  // 2^n is applied as two factors, because it may not be a normal number itself.
  const int32_t n = (int32_t)(bits_of(shifted) - bits_of(0x1.8p23f)), half = n >> 1;
  return series * float_of((uint32_t)(half + 127) << 23) * float_of((uint32_t)(n - half + 127) << 23);
}

INLINE float rsqrtf32(float x) { return 1.0f / sqrtf(x); }
INLINE float fast_sigmoid(float x) { return 1.0f / (1.0f + expf32(-x)); }

// Near 0 the exponential form loses its digits to cancellation, so a Taylor series is used there.
INLINE float tanhf32(float x) {
  const float s = x * x;
  const float series = x + x * s * (-1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315 + s * (62.0f / 2835 + s * (-1382.0f / 155925)))));
  return s < 0.16f ? series : copysignf(1.0f - 2.0f / (expf32(2.0f * fabsf(x)) + 1.0f), x);
}

// Abramowitz and Stegun's formula 7.1.26, whose absolute error is 1.5e-7.
INLINE float erff32(float x) {
  const float t = 1.0f / (1.0f + 0.3275911f * fabsf(x));
  const float sum = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return copysignf(1.0f - sum * expf32(-x * x), x);
}

INLINE float normal_cdf32(float x) { return 0.5f + 0.5f * erff32(x * 0.7071067811865476f); }
