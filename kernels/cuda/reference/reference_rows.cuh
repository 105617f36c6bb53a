// What the references of the row-wise operations share. A row is what reference_reduction.cuh calls a channel.
#pragma once
#include "reference_reduction.cuh"

#define REFERENCE \
  extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors tensors, const __grid_constant__ Bounds bounds, const double*)
#define FOR_EACH_ROW for (Index channel = blockIdx.x; channel < CHANNELS; channel += gridDim.x)
#define OPERAND prologue_at(tensors, bounds, m, n)
#define WRITE(m, n, anchor) bounds.write<TypeOut>(0, OUT_OFFSET(0, m, n), epilogue_at(anchor, tensors, bounds, 0, m, n))
#define WRITE_FOR_ROW(anchor) WRITE(REDUCES_N ? channel : 0, REDUCES_N ? 0 : channel, anchor)

// The anchor's operand at (m, n). It also writes the bounds of the values that are further outputs.
__device__ __noinline__ Estimate prologue_at(const Tensors& tensors, const Bounds& bounds, Index m, Index n) {
  FOR_EACH_PROLOGUE_INPUT(LOAD)
  FOR_EACH_PROLOGUE_STEP(STEP)
  [[maybe_unused]] int output = 0;
#define WRITE_SAVED(name, value, type, offset, ...) bounds.write<type>(++output, offset, value);
  FOR_EACH_SAVED(WRITE_SAVED)
  return PROLOGUE_RESULT;
}

INLINE double block_max(double own) {
  __shared__ double all[256];
  __syncthreads();
  all[threadIdx.x] = own;
  __syncthreads();
  for (int i = 0; i < 256; i++) own = fmax(own, all[i]);
  return own;
}
