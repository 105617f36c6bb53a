// The pointwise operations, for both engines. workbench/ops/pointwise.py says what each means.
// The engine's numbers header supplies INLINE, ROUNDED, expf32, tanhf32, normal_cdf32, rsqrtf32 and fast_sigmoid.
#pragma once
#include "problem.h"

#if REAL_IS_F64
#define EITHER(in_f32, in_f64) in_f64
#else
#define EITHER(in_f32, in_f64) in_f32
#endif

INLINE Real op_add(Real a, Real b) { return a + b; }
INLINE Real op_sub(Real a, Real b) { return a - b; }
INLINE Real op_mul(Real a, Real b) { return a * b; }
INLINE Real op_div(Real a, Real b) { return a / b; }

// Unlike fminf and fmaxf, these propagate a NaN.
INLINE Real op_min(Real a, Real b) { return (a < b) | (a != a) ? a : b; }
INLINE Real op_max(Real a, Real b) { return (a > b) | (a != a) ? a : b; }

INLINE Real op_relu(Real x, Real slope, Real lower_clip, Real upper_clip) {
  const Real below = slope == 0.0f ? lower_clip : lower_clip + slope * (x - lower_clip);
  return x < lower_clip ? below : x > upper_clip ? upper_clip : x;
}

INLINE Real op_relu_backward(Real loss, Real x, Real slope, Real lower_clip, Real upper_clip) {
  return x <= lower_clip ? (slope == 0.0f ? 0.0f : slope * loss) : x >= upper_clip ? 0.0f : loss;
}

// Subtracting the mean first keeps the digits that folding it into the bias would lose.
INLINE Real op_batchnorm_inference_inv(Real x, Real mean, Real inv_variance, Real scale, Real bias) {
  return (x - mean) * (inv_variance * scale) + bias;
}

INLINE Real op_batchnorm_inference(Real x, Real mean, Real variance, Real scale, Real bias, Real eps) {
  return op_batchnorm_inference_inv(x, mean, EITHER(rsqrtf32(variance + eps), 1 / sqrt(variance + eps)), scale, bias);
}

INLINE Real op_gelu_erf(Real x) { return x * EITHER(normal_cdf32(x), (0.5 + 0.5 * erf(x * 0.7071067811865476))); }
INLINE Real op_exp(Real x) { return EITHER(expf32, exp)(x); }
INLINE Real op_sigmoid(Real x) { return 1.0f / (1.0f + op_exp(-x)); }

// (1 + tanh(u)) / 2 is the logistic function of 2u, which costs one exponential.
INLINE Real op_gelu_tanh(Real x) {
  return x * EITHER(fast_sigmoid, op_sigmoid)(x * ((Real)1.5957691216057308 + (Real)0.07135481627260025 * x * x));
}

INLINE Real op_swish(Real x, Real beta) { return x * EITHER(fast_sigmoid, op_sigmoid)(beta * x); }
INLINE Real op_tanh(Real x) { return EITHER(tanhf32, tanh)(x); }
INLINE Real op_abs(Real x) { return EITHER(fabsf, fabs)(x); }
INLINE Real op_sqrt(Real x) { return EITHER(sqrtf, sqrt)(x); }

#define CAST(type) INLINE Real op_cast_##type(Real x) { return ROUNDED(type, x); }
CAST(f32) CAST(f16) CAST(bf16) CAST(f64) CAST(f8_e5m2) CAST(f8_e4m3) CAST(s32) CAST(s8) CAST(u8) CAST(s4) CAST(u4)
#undef CAST
