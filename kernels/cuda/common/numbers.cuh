// Element types and their conversions. They are written out here because NVRTC has no headers of its own, and including
// cuda_fp16.h would double the time of every compile.
#pragma once

#define INLINE __device__ __forceinline__
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

typedef float f32;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
typedef double f64;
struct f8_e5m2 { unsigned char bits; };
struct f8_e4m3 { unsigned char bits; };
typedef int s32;
template <class Byte, int LOW, int HIGH> struct Small { Byte value; };
typedef Small<signed char, -128, 127> s8;
typedef Small<unsigned char, 0, 255> u8;
typedef Small<signed char, -8, 7> s4;
typedef Small<unsigned char, 0, 15> u4;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

__host__ __device__ constexpr long long ceil_div(long long count, long long step) { return (count + step - 1) / step; }
__host__ __device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

INLINE float widen_f16(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

INLINE f16 narrow_f16(float x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

INLINE float widen_bf16(bf16 x) { return __uint_as_float((unsigned)x.bits << 16); }

INLINE bf16 narrow_bf16(float x) {
  bf16 result;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
  const unsigned bits = __float_as_uint(x);
  result.bits = x != x ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
  return result;
}

INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
INLINE float float_of(unsigned bits) { return __uint_as_float(bits); }
#include "fp8.h"

INLINE float widen(f32 x) { return x; }
INLINE float widen(f16 x) { return widen_f16(x); }
INLINE float widen(bf16 x) { return widen_bf16(x); }
INLINE double widen(f64 x) { return x; }
INLINE float widen(f8_e5m2 x) { return widen_f16({(unsigned short)(x.bits << 8)}); }
INLINE int widen(s32 x) { return x; }
// Puts the integer in the mantissa of 1.5 * 2^23 and subtracts that, because an addition has four times the throughput
// of an integer-to-float conversion.
template <class Byte, int LOW, int HIGH> INLINE float widen(Small<Byte, LOW, HIGH> x) { return float_of(0x4b400000 + x.value) - 0x1.8p23f; }

#if __CUDA_ARCH__ >= 890
INLINE float widen(f8_e4m3 x) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)x.bits));
  return widen_f16({(unsigned short)pair});
}
#define NARROW_FP8(format, in_software)                                       \
  unsigned short pair;                                                        \
  asm("cvt.rn.satfinite." format "x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x)); \
  result.bits = pair
#else
INLINE float widen(f8_e4m3 x) { return WIDEN_E4M3(x.bits); }
#define NARROW_FP8(format, in_software) result.bits = in_software(x)
#endif

// These round to nearest even. Integers and fp8 saturate, and NaN becomes 0 in an integer.
INLINE void narrow_into(f32& result, float x) { result = x; }
INLINE void narrow_into(f16& result, float x) { result = narrow_f16(x); }
INLINE void narrow_into(bf16& result, float x) { result = narrow_bf16(x); }
INLINE void narrow_into(f64& result, double x) { result = x; }
INLINE void narrow_into(f8_e5m2& result, float x) { NARROW_FP8("e5m2", NARROW_E5M2); }
INLINE void narrow_into(f8_e4m3& result, float x) { NARROW_FP8("e4m3", NARROW_E4M3); }
INLINE void narrow_into(s32& result, int x) { result = x; }
INLINE void narrow_into(s32& result, float x) { result = __float2int_rn(x); }
INLINE void narrow_into(s32& result, double x) { result = x != x ? 0 : __double2int_rn(x); }
template <class Byte, int LOW, int HIGH> INLINE void narrow_into(Small<Byte, LOW, HIGH>& result, float x) {
  result.value = max(LOW, min(__float2int_rn(x), HIGH));
}

template <class T, class Wide> INLINE T narrow(Wide x) {
  T result;
  narrow_into(result, x);
  return result;
}

#define WIDEN(type, x) widen(x)
#define ROUNDED(type, x) widen(narrow<type>(x))

// Packs two 16-bit values into one register, with `low` at the lower address.
template <class T> INLINE unsigned narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  if constexpr (same_type<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return narrow<T>(low).bits | (unsigned)narrow<T>(high).bits << 16;
#endif
}

template <class T> INLINE void widen_pair(unsigned pair, float& low, float& high) {
  low = widen(T{(unsigned short)pair});
  high = widen(T{(unsigned short)(pair >> 16)});
}

INLINE unsigned f16_pair_as_bf16(unsigned pair) {
  float low, high;
  widen_pair<f16>(pair, low, high);
  return narrow_pair<bf16>(low, high);
}

INLINE float expf32(float x) { return expf(x); }
INLINE float tanhf32(float x) { return tanhf(x); }
INLINE float rsqrtf32(float x) { return rsqrtf(x); }

// The normal distribution's tail is 2 to the power of a polynomial, fitted here for an absolute error of 4e-8. That is
// enough where it multiplies x, as in GELU, and takes half the instructions of erff.
INLINE float normal_cdf32(float x) {
  const float a = fabsf(x);
  const float high = 0.00712846639f + a * (-1.97681671e-4f + a * (-1.56230162e-4f + a * (3.20060353e-5f + a * -2.12538362e-6f)));
  float tail;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(-1 + a * (-1.15110588f + a * (-0.459199339f + a * (-0.052531857f + a * high)))));
  return x < 0 ? tail : 1 - tail;
}

// The sigmoid, with an absolute error of about one rounding error of 1. That is enough where it multiplies x, as in
// GELU and swish. Flushing subnormals stays within that error, and saves a third of the instructions.
INLINE float fast_sigmoid(float x) {
  float power, result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -1.4426950408889634f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1.0f + power));
  return result;
}
