// What the outputs of a sum or a batchnorm should be. The defines are those of channels.cu.
#include "estimates.cuh"

#define SUM 0
#define BATCHNORM 1
#define BATCHNORM_BACKWARD 2

constexpr Index KEPT = REDUCES_N ? M : N, REDUCED = REDUCES_N ? N : M;

#define DO(op, ...) apply<exact_##op>(bounds.step_radius, __VA_ARGS__)
#define FOR_EACH_VALUE for (Index at = threadIdx.x, m, n; m = REDUCES_N ? channel : at, n = REDUCES_N ? at : channel, at < REDUCED; at += 256)
#define IMAGE Estimate(widen(tensors.x0[A_OFFSET(0, m, n, 0)]))
#define PARAMETER(number) Estimate(widen(tensors.x##number[channel]))

INLINE double across_block(double own) {
  __shared__ double all[256];
  __syncthreads();
  all[threadIdx.x] = own;
  __syncthreads();
  double sum = 0;
  for (int i = 0; i < 256; i++) sum += all[i];
  return sum;
}

struct Total {
  double value = 0, radius = 0;
  INLINE void add(Estimate term, const Bounds& bounds) { value += term.value, radius += term.radius + bounds.core_radius * fabs(term.value); }
  INLINE Estimate whole() const { return {across_block(value), across_block(radius)}; }
};

// Blocks of 256 threads, each on one channel at a time, in a grid of any size.
extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors tensors, const __grid_constant__ Bounds bounds,
                                                            const double*) {
  constexpr double COUNT = REDUCED;
  for (Index channel = blockIdx.x; channel < KEPT; channel += gridDim.x) {
    Total first, second;
#if OPERATION == SUM
    FOR_EACH_VALUE first.add(chain_at(0, tensors, bounds, 0, m, n), bounds);
    bounds.write<TypeOut>(0, OUT_OFFSET(0, REDUCES_N ? channel : 0, REDUCES_N ? 0 : channel), first.whole());
#elif OPERATION == BATCHNORM
    FOR_EACH_VALUE first.add(IMAGE, bounds);
    const Estimate mean = DO(div, first.whole(), COUNT);
    FOR_EACH_VALUE second.add((IMAGE.value - mean.value) * (IMAGE.value - mean.value), bounds);
    const double spread = second.whole().value / COUNT;
    const Estimate variance(spread, 4 * bounds.core_radius * spread + mean.radius * mean.radius);
    const Estimate inverse = DO(div, 1.0, DO(sqrt, DO(add, variance, EPS)));
    FOR_EACH_VALUE {
      const Estimate y = DO(add, DO(mul, DO(mul, DO(sub, IMAGE, mean), inverse), PARAMETER(1)), PARAMETER(2));
      bounds.write<TypeOut>(0, OUT_OFFSET(0, m, n), chain_at(y, tensors, bounds, 0, m, n));
    }
    bounds.write<f32>(1, channel, mean);
    bounds.write<f32>(2, channel, inverse);
#ifdef MOMENTUM
    const Estimate unbiased = DO(mul, variance, COUNT / fmax(COUNT - 1, 1.0));
    bounds.write<f32>(3, channel, DO(add, DO(mul, PARAMETER(3), 1.0 - MOMENTUM), DO(mul, mean, MOMENTUM)));
    bounds.write<f32>(4, channel, DO(add, DO(mul, PARAMETER(4), 1.0 - MOMENTUM), DO(mul, unbiased, MOMENTUM)));
#endif
#else
#define NORMAL DO(mul, DO(sub, IMAGE, PARAMETER(2)), PARAMETER(3))
    FOR_EACH_VALUE {
      const Estimate grad = chain_at(0, tensors, bounds, 0, m, n);
      first.add(grad, bounds), second.add(DO(mul, grad, NORMAL), bounds);
    }
    const Estimate dbias = first.whole(), dscale = second.whole();
    FOR_EACH_VALUE {
      const Estimate trend = DO(div, DO(add, DO(mul, NORMAL, dscale), dbias), COUNT);
      const Estimate centred = DO(sub, chain_at(0, tensors, bounds, 0, m, n), trend);
      bounds.write<TypeOut>(0, OUT_OFFSET(0, m, n), DO(mul, DO(mul, centred, PARAMETER(1)), PARAMETER(3)));
    }
    bounds.write<f32>(1, channel, dscale);
    bounds.write<f32>(2, channel, dbias);
#endif
  }
}
