// Packs 4-bit weights, which arrive one or two to a byte, in the order in which matmul_skinny.cu reads them. From the
// outermost, the axes are the batch, tiles of 16 columns, steps of 128 along K, the two halves of a tile, lanes, and
// chunks of 8 weights. A signed weight is stored with 8 added.
#include "operands.cuh"

constexpr long long TILES = ceil_div(N, 16), STEPS = ceil_div(K, 128);
static_assert(sizeof(TypeB) == 1, "the weights arrive in bytes");

extern "C" __global__ void __launch_bounds__(256) pack_nibbles(const TypeB* weights, unsigned* packed) {
  const long long step = blockIdx.x % STEPS, tile = blockIdx.x / STEPS % TILES, batch = blockIdx.x / STEPS / TILES;
  const int chunk = threadIdx.x % 4, lane = threadIdx.x / 4 % 32, half = threadIdx.x / 128;
  const Index n = 16 * tile + 8 * half + lane / 4, first = 128 * step + 32 * chunk + 8 * (lane % 4);
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    int weight = n < N && first + i < K ? weights[B_OFFSET(batch, 0, n, first + i)].value : 0;
#ifdef B_IS_PACKED
    weight >>= 4 * (i % 2);
#endif
    // Adjacent weights go to the two halves of the word, so that one mask extracts them as a pair.
    word |= ((weight + 8 * B_IS_SIGNED) & 15u) << (i / 2 * 4 + i % 2 * 16);
  }
  packed[blockIdx.x * 256ll + threadIdx.x] = word;
}
