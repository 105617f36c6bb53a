// Matmul with few rows, as in decoding, on sm_80 and later. Its time is the time to read B, the weights, once.
//
// B goes straight from global memory into registers, where narrow weights are widened. The operands are swapped: 16
// columns of B are the rows of an mma.sync, and 8 rows of A (the tokens) are its columns. The terms of a dot product
// may be taken in any order, so each lane loads 16 contiguous bytes and uses them as its fragment.
//
// Knobs: a block computes BLOCK_N columns. Its WARPS warps take the steps of K in rotation, and each keeps STAGES steps
// in flight in registers. With PREFETCH, it also prefetches one further step into L2.
// The solver also defines:
//   Operand    the 16-bit type that the tensor cores multiply
//   PREPACKED  whether pack_nibbles.cu has packed B
//   GROUP_K    how much of a step shares one scale and one zero point
// In a gated matmul, each mma.sync takes 8 columns of the first B and the same 8 of the second.
#include "operands.cuh"
#include "dependent_launch.cuh"
#include "mma.cuh"

constexpr int TILE_N = BLOCK_N / B_COUNT;  // the columns of the output that a block computes
constexpr int TILES = BLOCK_N / 16, TOKEN_TILES = ceil_div(M, 8), COLUMNS = ceil_div(N, TILE_N);
constexpr int CHUNKS = PREPACKED ? 4 : 2 / sizeof(TypeB);  // a lane's 16 bytes hold this many chunks of 8 weights
constexpr int STEP = 32 * CHUNKS, GROUPS = STEP / GROUP_K;
constexpr int PITCH = BLOCK_N + 4;  // of the warps' partial sums; the padding avoids bank conflicts

static_assert(sizeof(TypeA) == 2 && sizeof(TypeB) <= 2, "A has 16-bit elements, and B's are no wider");
static_assert(BLOCK_N % 16 == 0, "one mma.sync takes 16 columns of B");
static_assert(STEP % GROUP_K == 0 && GROUP_K % 16 == 0, "one mma.sync takes 16 of K, which must share their scale");

template <bool CONVERTS> INLINE unsigned as_operands(unsigned pair) { return CONVERTS ? f16_pair_as_bf16(pair) : pair; }

INLINE unsigned subtract(unsigned a, unsigned b) {
  unsigned result;
  // GPUs before sm_90 cannot subtract bf16, so that case is an fma by -1.
  if constexpr (same_type<Operand, f16>) asm("sub.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  else asm("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(result) : "r"(a), "r"(b), "r"(0xbf80bf80));
  return result;
}

// Widens weights 2 * pair and 2 * pair + 1 of a lane's 16 bytes into one register of two Operands.
template <class T> INLINE unsigned widened(const unsigned (&words)[4], int pair) {
  if constexpr (PREPACKED) {
    // The last mantissa bit of 1024 (f16) or 128 (bf16) is worth 1. Putting a nibble in those bits adds it to that
    // number, so one lop3 and one subtraction convert two weights.
    constexpr unsigned BASE = same_type<Operand, f16> ? 0x64006400 : 0x43004300;
    unsigned biased;
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(biased) : "r"(words[pair / 4] >> pair % 4 * 4), "r"(BASE));
    return subtract(biased, BASE + (B_IS_SIGNED ? 0x00080008 : 0));
  } else if constexpr (sizeof(T) == 2) {
    return as_operands<!same_type<T, Operand>>(words[pair]);
  } else {
    T items[4];
    memcpy(items, &words[pair / 2], 4);
    return narrow_pair<Operand>(widen(items[pair % 2 * 2]), widen(items[pair % 2 * 2 + 1]));
  }
}

struct Lane {
  Index batch, first_n;
  int row, quarter;

  INLINE Index column(int tile, int half) const {
    const Index n = first_n + (B_COUNT == 2 ? 8 * tile : 16 * tile + 8 * half) + row;
    return N % TILE_N ? min(n, N - 1) : n;
  }
  INLINE Index k_of(Index step, int chunk) const {
    return step * STEP + (PREPACKED ? 32 * chunk + 8 * quarter : 8 * (CHUNKS * quarter + chunk));
  }

  INLINE const void* weights_at(const Tensors& tensors, Index step, int tile, int half) const {
    const Index n = column(tile, half);
    if constexpr (!PREPACKED) return B_POINTER(tensors, half) + B_OFFSET(batch, 0, n, k_of(step, 0));
    const long long strip = batch % (BATCH / SPLITS) * ceil_div(N, 16) + n / 16;
    return (const uint4*)tensors.B_TENSOR + ((strip * ceil_div(K, STEP) + step) * 2 + half) * 32 + threadIdx.x % 32;
  }

  // Prefetches a step into L2. Unlike another stage, this takes no registers.
  INLINE void prefetch(const Tensors& tensors, Index step) const {
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
      if (PREPACKED || K % STEP == 0 || k_of(step, 0) < K) prefetch_to_l2(weights_at(tensors, step, i / 2, i % 2));
#if HAS_SCALES
    const Index n = min(first_n + Index(threadIdx.x % 32) * BLOCK_N / 32, N - 1), k = step * STEP;
    prefetch_to_l2(&B_SCALE(tensors, batch, n, k));
#endif
  }
};

// The registers that hold a lane's inputs for one step, still in their stored types.
struct Stage {
  unsigned weights[TILES][2][4], tokens[TOKEN_TILES][CHUNKS][4];
  TypeScale scales[TILES][2][GROUPS];
  TypeZero zeros[TILES][2][GROUPS];

  INLINE void load(const Tensors& tensors, Lane lane, Index step) {
    auto is_inside = [&](int chunk) { return K % STEP == 0 || lane.k_of(step, chunk) < K; };
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
      const void* address = lane.weights_at(tensors, step, i / 2, i % 2);
      unsigned(&words)[4] = weights[i / 2][i % 2];
      words[0] = words[1] = words[2] = words[3] = 0;
      // Weights are read only once, so they bypass L1 and leave it to A, which other blocks reuse. L2 fetches 256 bytes
      // at a time, because the next warps will read the rest of them.
      if (PREPACKED || is_inside(0))
        asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address));
    }
#pragma unroll
    for (int i = 0; i < 2 * TILES * GROUPS; i++) {
      [[maybe_unused]] const Index n = lane.column(i / 2 % TILES, i % 2), k = min(step * STEP + i / (2 * TILES) * GROUP_K, K - 1);
      scales[i / 2 % TILES][i % 2][i / (2 * TILES)] = B_SCALE(tensors, lane.batch, n, k);
      zeros[i / 2 % TILES][i % 2][i / (2 * TILES)] = B_ZERO(tensors, lane.batch, n, k);
    }
#pragma unroll
    for (int i = 0; i < TOKEN_TILES * CHUNKS; i++) {
      const Index m = i / CHUNKS * 8 + lane.row, k = lane.k_of(step, i % CHUNKS);
      load_bits(tokens[i / CHUNKS][i % CHUNKS], tensors.A_TENSOR + A_OFFSET(lane.batch, m, 0, k),
                (M_MULTIPLE % 8 == 0 || m < ACTUAL_M(tensors)) && is_inside(i % CHUNKS));
    }
  }

  // Accumulates the products of one tile over one quantisation group.
  INLINE void multiply(float (&acc)[TOKEN_TILES][4], int tile, int group) const {
#pragma unroll
    for (int pair = group * GROUP_K / 8; pair < (group + 1) * GROUP_K / 8; pair += 2) {
      unsigned fragment[4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        fragment[i] = widened<TypeB>(weights[tile][i % 2], pair + i / 2);
        const float zero = widen(zeros[tile][i % 2][group]);
        if constexpr (HAS_ZEROS) fragment[i] = subtract(fragment[i], narrow_pair<Operand>(zero, zero));
      }
#pragma unroll
      for (int j = 0; j < TOKEN_TILES; j++) {
        const unsigned* pairs = tokens[j][pair / 4] + pair % 4;
        mma(acc[j], fragment, as_operands<!same_type<TypeA, Operand>>(pairs[0]), as_operands<!same_type<TypeA, Operand>>(pairs[1]));
      }
    }
  }

  // The scale is applied to a group's f32 accumulators. That is cheaper than scaling each weight, and does not round
  // the weights.
  INLINE void add_to(float (&acc)[TILES][TOKEN_TILES][4]) const {
#pragma unroll
    for (int group = 0; group < GROUPS; group++)
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        float unscaled[TOKEN_TILES][4] = {};
        multiply(HAS_SCALES ? unscaled : acc[tile], tile, group);
#pragma unroll
        for (int i = 0; i < 4 * TOKEN_TILES * HAS_SCALES; i++)
          acc[tile][i / 4][i % 4] += unscaled[i / 4][i % 4] * (float)widen(scales[tile][i % 4 / 2][group]);
      }
  }
};

// For sm_100, ptxas would spill a gated matmul's registers to fit a second block.
#if B_COUNT > 1 && __CUDA_ARCH__ == 1000
#define BOUNDS __launch_bounds__(32 * WARPS, 1)
#else
#define BOUNDS __launch_bounds__(32 * WARPS)
#endif

extern "C" __global__ void BOUNDS matmul_skinny(const Tensors tensors) {
  extern __shared__ float shared[];  // each warp's partial sums, M by PITCH
  pdl_launch_dependents();
  const int warp = threadIdx.x / 32;
  const Lane lane = {Index(blockIdx.x / COLUMNS), Index(blockIdx.x % COLUMNS) * TILE_N, int(threadIdx.x % 32 / 4), int(threadIdx.x % 4)};
  if (SIZE_VARIES && lane.batch >= ACTUAL_BATCH(tensors)) return;
  const KRange steps = k_range_of(lane.batch, STEP);

  Stage stages[STAGES];
  float acc[TILES][TOKEN_TILES][4] = {};
#pragma unroll
  for (int i = 0; i < STAGES; i++)
    if (steps.first + warp + i * WARPS < steps.end) stages[i].load(tensors, lane, steps.first + warp + i * WARPS);
  if (PREFETCH && steps.first + warp + STAGES * WARPS < steps.end) lane.prefetch(tensors, steps.first + warp + STAGES * WARPS);
#pragma unroll 1
  for (Index first = steps.first + warp; first < steps.end; first += STAGES * WARPS)
#pragma unroll
    for (int i = 0; i < STAGES; i++) {
      if (first + i * WARPS < steps.end) stages[i].add_to(acc);
      if (first + (i + STAGES) * WARPS < steps.end) stages[i].load(tensors, lane, first + (i + STAGES) * WARPS);
      if (PREFETCH && first + (i + STAGES + 1) * WARPS < steps.end) lane.prefetch(tensors, first + (i + STAGES + 1) * WARPS);
    }

#pragma unroll
  for (int tile = 0; tile < TILES; tile++)
#pragma unroll
    for (int i = 0; i < 4 * TOKEN_TILES; i++)
      if (const int m = i / 4 * 8 + 2 * lane.quarter + i % 2; m < M)
        shared[(warp * M + m) * PITCH + 16 * tile + i % 4 / 2 * 8 + lane.row] = acc[tile][i / 4][i % 4];
  __syncthreads();
  for (int i = threadIdx.x; i < ACTUAL_M(tensors) * TILE_N; i += 32 * WARPS) {
    const int m = i / TILE_N, n = i % TILE_N, column = B_COUNT == 2 ? n / 8 * 16 + n % 8 : n;
    float totals[B_COUNT][1] = {};
#pragma unroll
    for (int each = 0; each < WARPS; each++)
#pragma unroll
      for (int b = 0; b < B_COUNT; b++) totals[b][0] += shared[(each * M + m) * PITCH + column + 8 * b];
    store_with_epilogue(totals[0], tensors, lane.batch, m, lane.first_n + n, totals[B_COUNT - 1]);
  }
}
