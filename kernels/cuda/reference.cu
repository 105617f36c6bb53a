// What a problem's output should be, in f64, and the range that a correct kernel must land in.
// It is the device's twin of workbench/graph/reference.py, and shares no arithmetic with the solvers.
#include "numbers.cuh"
#include "problem.h"

constexpr double LARGEST_F32 = 3.4028234663852886e38, SMALLEST_F32 = 1.1754943508222875e-38;

// A value, and a bound on how far f32 arithmetic may be from it.
struct Estimate {
  double value, radius;
  INLINE Estimate(double value, double radius = 0) : value(value), radius(radius) {}
};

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
using exact_cast_f32 = Cast<f32>;
using exact_cast_f16 = Cast<f16>;
using exact_cast_bf16 = Cast<bf16>;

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

struct Bounds { TypeOut *expected, *low, *high; double product_radius, step_radius; };

__device__ __noinline__ void bound(double product, const Tensors& tensors, const Bounds& bounds, Index batch, Index m, Index n) {
#if HAS_PRODUCT
  const Estimate t0(product, bounds.product_radius);
#endif
#define LOAD(name, type, offset, ...) const Estimate name(widen(tensors.name[offset]));
  FOR_EACH_INPUT(LOAD)
#define STEP(name, op, ...) const Estimate name = apply<exact_##op>(bounds.step_radius, __VA_ARGS__);
  FOR_EACH_STEP(STEP)
  const Index at = OUT_OFFSET(batch, m, n);
  const bool is_open = isinf(RESULT.radius);
  bounds.expected[at] = narrow<TypeOut>(RESULT.value);
  bounds.low[at] = narrow<TypeOut>(is_open ? -INFINITY : RESULT.value - RESULT.radius);
  bounds.high[at] = narrow<TypeOut>(is_open ? INFINITY : RESULT.value + RESULT.radius);
}

// Blocks of 256 threads, in a grid of any size.
extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors tensors, const __grid_constant__ Bounds bounds) {
#if HAS_PRODUCT
  __shared__ double a[16][65], b[16][65];
  constexpr long long ROWS = ceil_div(M, 64), COLUMNS = ceil_div(N, 64);
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  for (long long tile = blockIdx.x; tile < BATCH * ROWS * COLUMNS; tile += gridDim.x) {
    const Index batch = tile / (ROWS * COLUMNS), m = tile / COLUMNS % ROWS * 64, n = tile % COLUMNS * 64;
    double sums[4][4] = {};
    for (Index k = 0; k < K; k += 16) {
      for (int i = y; i < 64; i += 16) {
        a[x][i] = m + i < M && k + x < K ? widen(tensors.A_TENSOR[A_BATCH_OFFSET(batch) + (m + i) * A_STRIDE_M + (k + x) * A_STRIDE_K]) : 0;
        b[x][i] = n + i < N && k + x < K ? widen(tensors.B_TENSOR[B_BATCH_OFFSET(batch) + (n + i) * B_STRIDE_N + (k + x) * B_STRIDE_K]) : 0;
      }
      __syncthreads();
      for (int step = 0; step < 16; step++)
        for (int i = 0; i < 4; i++)
          for (int j = 0; j < 4; j++) sums[i][j] += a[step][y + 16 * i] * b[step][x + 16 * j];
      __syncthreads();
    }
    for (int i = 0; i < 4; i++)
      for (int j = 0; j < 4; j++)
        if (m + y + 16 * i < M && n + x + 16 * j < N) bound(sums[i][j], tensors, bounds, batch, m + y + 16 * i, n + x + 16 * j);
  }
#else
  for (long long i = blockIdx.x * 256ll + threadIdx.x; i < (long long)BATCH * N; i += gridDim.x * 256ll)
    bound(0, tensors, bounds, i / N, 0, i % N);
#endif
}
