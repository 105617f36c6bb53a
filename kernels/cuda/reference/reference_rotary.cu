// Computes the bounds on the output of a rotary embedding, one element at a time.
#include "estimates.cuh"
#include "rotary.h"

extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors tensors, const __grid_constant__ Bounds bounds,
                                                            const double*) {
  for (long long i = blockIdx.x * 256ll + threadIdx.x; i < (long long)BATCH * M * N; i += gridDim.x * 256ll) {
    const Index batch = i / N / M, m = i / N % M, n = i % N;
    double own = widen(tensors.A_TENSOR[A_OFFSET(batch, m, n, 0)]), other = 0;
    if (n < ROTARY_DIM) {
      const bool is_first = INTERLEAVED ? n % 2 == 0 : n < PAIRS;
      const Index partner = INTERLEAVED ? n ^ 1 : (n + PAIRS) % ROTARY_DIM;
      [[maybe_unused]] const Index angle = !PAIRS_SHARE_ANGLES ? n : INTERLEAVED ? n / 2 : n % PAIRS;
      own *= widen(tensors.COS_TENSOR[COS_OFFSET(batch, angle)]);
      other = (is_first ? -1.0 : 1.0) * widen(tensors.A_TENSOR[A_OFFSET(batch, m, partner, 0)]) *
              widen(tensors.SIN_TENSOR[SIN_OFFSET(batch, angle)]);
    }
    const Estimate turned = {own + other, bounds.anchor_radius * (fabs(own) + fabs(other))};
    bounds.write<TypeOut>(0, OUT_OFFSET(batch, m, n), epilogue_at(turned, tensors, bounds, batch, m, n));
  }
}
