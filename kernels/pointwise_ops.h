// The pointwise operations in f32, for both engines. workbench/graph/pointwise.py says what each means.
// The engine's numbers header supplies INLINE, the roundings, expf32, tanhf32, erff32, rsqrtf32 and gate.
#pragma once

INLINE float op_add(float a, float b) { return a + b; }
INLINE float op_sub(float a, float b) { return a - b; }
INLINE float op_mul(float a, float b) { return a * b; }
INLINE float op_div(float a, float b) { return a / b; }

// Unlike fminf and fmaxf, these pass a NaN on.
INLINE float op_min(float a, float b) { return (a < b) | (a != a) ? a : b; }
INLINE float op_max(float a, float b) { return (a > b) | (a != a) ? a : b; }

INLINE float op_relu(float x, float slope, float lower_clip, float upper_clip) {
  const float below = slope == 0.0f ? lower_clip : lower_clip + slope * (x - lower_clip);
  return x < lower_clip ? below : x > upper_clip ? upper_clip : x;
}

INLINE float op_relu_backward(float loss, float x, float slope, float lower_clip, float upper_clip) {
  return x <= lower_clip ? (slope == 0.0f ? 0.0f : slope * loss) : x >= upper_clip ? 0.0f : loss;
}

// Subtracting the mean first keeps the digits that folding it into the bias would lose.
INLINE float op_batchnorm_inference_inv(float x, float mean, float inv_variance, float scale, float bias) {
  return (x - mean) * (inv_variance * scale) + bias;
}

INLINE float op_batchnorm_inference(float x, float mean, float variance, float scale, float bias, float eps) {
  return op_batchnorm_inference_inv(x, mean, rsqrtf32(variance + eps), scale, bias);
}

INLINE float op_gelu_erf(float x) { return 0.5f * x * (1.0f + erff32(x * 0.70710678f)); }

// (1 + tanh(u)) / 2 is the logistic function of 2u, which costs one exponential.
INLINE float op_gelu_tanh(float x) { return x * gate(x * (1.59576912f + 0.0713548163f * x * x)); }

INLINE float op_swish(float x, float beta) { return x * gate(beta * x); }
INLINE float op_sigmoid(float x) { return 1.0f / (1.0f + expf32(-x)); }
INLINE float op_tanh(float x) { return tanhf32(x); }
INLINE float op_exp(float x) { return expf32(x); }
INLINE float op_abs(float x) { return fabsf(x); }
INLINE float op_sqrt(float x) { return sqrtf(x); }
INLINE float op_cast_f32(float x) { return x; }
INLINE float op_cast_f16(float x) { return widen_f16(narrow_f16(x)); }
INLINE float op_cast_bf16(float x) { return widen_bf16(narrow_bf16(x)); }
