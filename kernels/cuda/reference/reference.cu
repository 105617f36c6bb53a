// Computes the bounds on the output of a matmul or of pointwise operations. For a convolution or a pool it applies only
// the epilogue, to the `anchors` that reference_windows.cu has written, each at its ANCHOR_OFFSET.
#include "estimates.cuh"

INLINE Estimate sum_of(double total, double squares, const Bounds& bounds) {
  return {total, bounds.anchor_radius + (SUMS_SQUARES ? bounds.of_terms * sqrt(squares) + bounds.of_sum * fabs(total) : 0)};
}

INLINE void bound(Estimate anchor, Estimate second, const Tensors& tensors, const Bounds& bounds, Index batch, Index m, Index n) {
  bounds.write<TypeOut>(0, OUT_OFFSET(batch, m, n), epilogue_at(anchor, tensors, bounds, batch, m, n, second));
}

// Launch it with blocks of 256 threads, in a grid of any size.
extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors tensors, const __grid_constant__ Bounds bounds,
                                                            const double* anchors) {
#ifdef B_TENSOR
  __shared__ double a[16][65], b[B_COUNT][16][65];
  constexpr long long ROWS = ceil_div(M, 64), COLUMNS = ceil_div(N, 64);
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  for (long long tile = blockIdx.x; tile < BATCH * ROWS * COLUMNS; tile += gridDim.x) {
    const Index batch = tile / (ROWS * COLUMNS), m = tile / COLUMNS % ROWS * 64, n = tile % COLUMNS * 64;
    double acc[B_COUNT][4][4] = {}, squares[B_COUNT][4][4] = {};
    for (Index k = 0; k < K; k += 16) {
      for (int i = y; i < 64; i += 16) {
        a[x][i] = m + i < M && k + x < K ? widen(tensors.A_TENSOR[A_OFFSET(batch, m + i, 0, k + x)]) : 0;
        for (int p = 0; p < B_COUNT; p++)
          b[p][x][i] = n + i < N && k + x < K ? DEQUANTISED((double)widen(B_POINTER(tensors, p)[B_OFFSET(batch, 0, n + i, k + x)]),
                                                            tensors, batch, n + i, k + x) : 0;
      }
      __syncthreads();
      for (int step = 0; step < 16; step++)
        for (int i = 0; i < 4; i++)
          for (int j = 0; j < 4; j++)
            for (int p = 0; p < B_COUNT; p++) {
              const double left = a[step][y + 16 * i], right = b[p][step][x + 16 * j];
              acc[p][i][j] += left * right;
              if (SUMS_SQUARES) squares[p][i][j] += (left * left) * (right * right);
            }
      __syncthreads();
    }
    for (int i = 0; i < 4; i++)
      for (int j = 0; j < 4; j++)
        if (m + y + 16 * i < M && n + x + 16 * j < N)
          bound(sum_of(acc[0][i][j], squares[0][i][j], bounds), sum_of(acc[B_COUNT - 1][i][j], squares[B_COUNT - 1][i][j], bounds),
                tensors, bounds, batch, m + y + 16 * i, n + x + 16 * j);
  }
#else
#ifdef ANCHOR_OFFSET
#define ANCHOR(batch, n) anchors[ANCHOR_OFFSET(batch, n)]
#else
#define ANCHOR(batch, n) 0
#endif
  for (long long i = blockIdx.x * 256ll + threadIdx.x; i < (long long)BATCH * N; i += gridDim.x * 256ll)
    bound(sum_of(ANCHOR(i / N, i % N), 0, bounds), 0, tensors, bounds, i / N, 0, i % N);
#endif
}
