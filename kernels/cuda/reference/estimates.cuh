// Interval arithmetic in f64: each value carries the range in which a correct kernel's result must lie. It mirrors the
// NumPy reference on the device, and shares no arithmetic with the solvers' kernels.
#pragma once
#include "bounds.cuh"
#include "problem.h"

constexpr double LARGEST_F32 = 3.4028234663852886e38, SMALLEST_F32 = 1.1754943508222875e-38;

struct Operation {
  static constexpr bool ROUNDS = true;
  template <class... Rest> static INLINE double cancelling(double, Rest...) { return 0; }
  template <class... Rest> static INLINE bool has_pole(Rest...) { return false; }
};
struct Gated : Operation {
  template <class... Rest> static INLINE double cancelling(double x, Rest...) { return fabs(x); }
};
template <class T> struct Cast : Operation {
  static constexpr bool ROUNDS = false;
  static INLINE double at(double x) { return widen(narrow<T>(x)); }
};

#define EXACT(name, base, parameters, formula) \
  struct exact_##name : base { static INLINE double at parameters { return formula; } };
EXACT(add, Operation, (double a, double b), a + b)
EXACT(sub, Operation, (double a, double b), a - b)
EXACT(mul, Operation, (double a, double b), a * b)
EXACT(min, Operation, (double a, double b), fmin(a, b))
EXACT(max, Operation, (double a, double b), fmax(a, b))
EXACT(gelu_erf, Gated, (double x), 0.5 * x * (1 + erf(x / sqrt(2.0))))
EXACT(gelu_tanh, Gated, (double x), 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))))
EXACT(swish, Gated, (double x, double beta), x / (1 + exp(-beta * x)))
EXACT(sigmoid, Operation, (double x), 1 / (1 + exp(-x)))
EXACT(tanh, Operation, (double x), tanh(x))
EXACT(exp, Operation, (double x), exp(x))
EXACT(abs, Operation, (double x), fabs(x))
EXACT(sqrt, Operation, (double x), sqrt(x))
struct exact_div : Operation {
  static INLINE double at(double a, double b) { return a / b; }
  static INLINE bool has_pole(Estimate, Estimate b) { return fabs(b.value) <= b.radius; }
};
struct exact_relu : Operation {
  static INLINE double at(double x, double slope, double lower, double upper) {
    return x < lower ? (slope ? lower + slope * (x - lower) : lower) : fmin(x, upper);
  }
  static INLINE double cancelling(double, double slope, double lower, double) { return slope ? fabs(lower) : 0; }
};
EXACT(relu_backward, Operation, (double loss, double x, double slope, double lower, double upper),
      x <= lower ? (slope ? slope * loss : 0) : x >= upper ? 0 : loss)
struct exact_batchnorm_inference_inv : Operation {
  static INLINE double at(double x, double mean, double inverse, double scale, double bias) {
    return (x - mean) * (inverse * scale) + bias;
  }
  static INLINE double cancelling(double x, double mean, double inverse, double scale, double bias) {
    return (fabs(x) + fabs(mean)) * fabs(inverse * scale) + fabs(bias);
  }
};
struct exact_batchnorm_inference : Operation {
  static INLINE double at(double x, double mean, double variance, double scale, double bias, double eps) {
    return exact_batchnorm_inference_inv::at(x, mean, rsqrt(variance + eps), scale, bias);
  }
  static INLINE double cancelling(double x, double mean, double variance, double scale, double bias, double eps) {
    return exact_batchnorm_inference_inv::cancelling(x, mean, rsqrt(variance + eps), scale, bias);
  }
};
#define CAST(type) using exact_cast_##type = Cast<type>;
CAST(f32) CAST(f16) CAST(bf16) CAST(f64) CAST(f8_e5m2) CAST(f8_e4m3) CAST(s32) CAST(s8) CAST(u8) CAST(s4) CAST(u4)

// Only the first two operands can be uncertain, so the corners of their ranges bound the result.
template <class Op, class... Rest> __device__ __noinline__ Estimate propagate(double unit, Estimate x, Rest... rest) {
  const double value = Op::at(x.value, rest.value...);
  double radius = 0;
  bool is_bounded = isfinite(x.radius) && (isfinite(rest.radius) && ...) && !Op::has_pole(x, rest...);
  for (int corner = 0; corner < (sizeof...(rest) ? 4 : 2); corner++) {
    const double shift = fabs(Op::at(x.value + (corner & 1 ? x.radius : -x.radius),
                                     (rest.value + (corner & 2 ? rest.radius : -rest.radius))...) - value);
    is_bounded &= shift == shift;
    radius = fmax(radius, shift);
  }
  if (Op::ROUNDS) radius += unit * (fabs(value) + Op::cancelling(x.value, rest.value...)) + SMALLEST_F32;
  return {value, is_bounded && fabs(value) + radius <= LARGEST_F32 ? radius : (double)INFINITY};
}

template <class Op, class... Operands> INLINE Estimate apply(double unit, Operands... operands) {
  return propagate<Op>(unit, Estimate(operands)...);
}

__device__ __noinline__ Estimate epilogue_at(Estimate anchor, const Tensors& tensors, const Bounds& bounds, Index batch, Index m, Index n,
                                             [[maybe_unused]] Estimate u0 = 0) {
#if READS_ANCHOR
  const Estimate t0 = anchor;
#endif
#define LOAD(name, type, offset, ...) const Estimate name(widen(tensors.name[offset]));
  FOR_EACH_INPUT(LOAD)
#define STEP(name, op, ...) const Estimate name = apply<exact_##op>(bounds.step_radius, __VA_ARGS__);
  FOR_EACH_STEP(STEP)
  return RESULT;
}
