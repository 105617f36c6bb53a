// Element types and their conversions. Written out here because NVRTC has no headers of its own, and
// cuda_fp16.h would double the time of every compile.
#pragma once

#define INLINE __device__ __forceinline__
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

typedef float f32;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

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

INLINE float widen(f32 x) { return x; }
INLINE float widen(f16 x) { return widen_f16(x); }
INLINE float widen(bf16 x) { return widen_bf16(x); }

template <class T> INLINE T narrow(float x) {
  if constexpr (same_type<T, f16>) return narrow_f16(x);
  else if constexpr (same_type<T, bf16>) return narrow_bf16(x);
  else return x;
}

// Two 16-bit values in one register, `low` at the lower address.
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
INLINE float erff32(float x) { return erff(x); }

// The logistic function to within a rounding error of 1, which is all that a factor of x needs.
INLINE float gate(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }
