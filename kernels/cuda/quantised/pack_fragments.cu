// Packs 4-bit weights in the order in which matmul_quantised.cu's threads read them. From the outermost, the axes are
// the batch, strips of 64 columns, 64 of K, the 128 threads of a warpgroup, and 4 slices of 16 along K. Each word is one
// thread's weights for one slice. K is padded to whole steps of 128.
#include "epilogue.cuh"

constexpr long long STRIPS = ceil_div(N, 64), PIECES = 2 * ceil_div(K, 128);

extern "C" __global__ void __launch_bounds__(512) pack_fragments(const TypeB* weights, unsigned* packed) {
  const long long piece = blockIdx.x % PIECES, strip = blockIdx.x / PIECES % STRIPS, batch = blockIdx.x / PIECES / STRIPS;
  const int slice = threadIdx.x % 4, thread = threadIdx.x / 4;
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < 4; i++)
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const Index n = 64 * strip + thread / 4 * 2 + i % 2, k = 64 * piece + 16 * slice + 8 * (i / 2) + 2 * (thread % 4) + half;
      const unsigned stored = n < N && k < K ? weights[B_OFFSET(batch, 0, n, k)].value : 0;
      // A mask then gives register i of the fragment, after one shift for the last two.
      word |= (stored >> (TWO_TO_A_BYTE ? 4 * half : 0) & 15) << (4 * i + 16 * half);
    }
  packed[blockIdx.x * 512ll + threadIdx.x] = word;
}
