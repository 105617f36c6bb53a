// Matmul and convolution on the tensor cores of sm_75 and later, with mma.sync. The operands are f16, bf16, tf32, fp8 or
// 8-bit integers, as far as the card multiplies them.
//
// Knobs: a block computes a tile of BLOCK_M x BLOCK_N, and each of its warps WARP_M x WARP_N of that. The main loop
// takes BLOCK_K of K in each step, and its pipeline has STAGES stages. GROUP_M orders the tiles.
// The solver also defines SHARED_BYTES, DOUBLE_BUFFERS, and what mma.cuh needs.
#include "mma_slices.cuh"
#include "mma_epilogue.cuh"
#include "mma.cuh"
#include "tile_order.cuh"

using SliceA = Slice<OperandA, BLOCK_M, WARP_M>;
using SliceB = Slice<InterleavedB<8>, BLOCK_N, WARP_N>;  // the instruction takes 8 columns
constexpr int STAGE = SliceA::BYTES + SliceB::BYTES;
constexpr int DEPTHS = BLOCK_K / (2 * CHUNK);  // fragments along K in a step
// Copies are spread over a step, so that they do not queue in front of its ldmatrix. With two stages they are needed at
// the end of that same step, so they all start at once.
constexpr int PARTS = HAS_CP_ASYNC && STAGES > 2 ? DEPTHS : 1;

static_assert(sizeof(TypeA) == sizeof(TypeB), "mma.sync takes operands of one width");
static_assert(sizeof(TypeA) == 2 || (A_K_MAJOR && B_K_MAJOR), "ldmatrix can transpose only 16-bit elements");
static_assert(WARP_M % 16 == 0 && WARP_N % 16 == 0, "ldmatrix loads fragments of 16 rows");
static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "the warps' tiles must tile the block's");
static_assert(BLOCK_K % (2 * CHUNK) == 0, "a fragment holds 32 bytes of K");
static_assert(STAGES >= 2, "one stage is filled while another is read");
static_assert(STAGES * STAGE <= SHARED_BYTES && THREADS / 32 * sizeof(StagedRows) <= SHARED_BYTES, "the solver's size is too small");

struct Fragments {
  unsigned a[WARP_M / 16][4], b[WARP_N / 16][4];

  INLINE void load(unsigned stage, unsigned warp_m, unsigned warp_n, int depth) {
    const unsigned matrix = threadIdx.x % 32 / 8;
    SliceA::load(a, stage, warp_m, depth, matrix % 2, matrix / 2);
    SliceB::load(b, stage + SliceA::BYTES, warp_n, depth, matrix / 2, matrix % 2);
  }

  // Every other column runs upwards, so that consecutive instructions always share an operand's registers.
  INLINE void multiply(Accumulator (&acc)[WARP_M / 16][WARP_N / 8][4]) const {
#pragma unroll
    for (int pass = 0; pass < MMA_PASSES; pass++)
#pragma unroll
      for (int j = 0; j < WARP_N / 8; j++)
#pragma unroll
        for (int count = 0; count < WARP_M / 16; count++) {
          const int i = j % 2 ? WARP_M / 16 - 1 - count : count;
          mma_pass(pass, acc[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) matmul_mma(const Tensors tensors) {
  extern __shared__ __align__(128) char shared_memory[];  // each stage holds A's slice and then B's
  const unsigned shared = __cvta_generic_to_shared(shared_memory);

  const Tile tile = tile_at<ceil_div(M, BLOCK_M), ceil_div(B_COUNT * N, BLOCK_N), GROUP_M>(blockIdx.x);
  if (is_past_actual_size(tile, BLOCK_M, tensors)) return;
  const Index first_m = (Index)tile.row * BLOCK_M, first_n = (Index)tile.column * BLOCK_N;
  const KRange steps = k_range_of(tile.batch, BLOCK_K);
  const unsigned warp = threadIdx.x / 32, warp_m = warp / WARPS_N * WARP_M, warp_n = warp % WARPS_N * WARP_N;

  SliceA a{tensors, tile.batch, first_m};
  SliceB b{tensors, tile.batch, first_n};
  auto start_copies = [&](int part, unsigned stage, int step) {
    a.start_copies<PARTS>(part, shared + stage, step, step < steps.end);
    b.start_copies<PARTS>(part, shared + stage + SliceA::BYTES, step, step < steps.end);
  };
  // Every step commits a group, even an empty one, so that cp_async_wait can count steps.
  auto commit_copies = [&](unsigned stage) {
    if constexpr (HAS_CP_ASYNC) cp_async_commit();
    a.land_copies(shared + stage), b.land_copies(shared + stage + SliceA::BYTES);
  };
  auto wait_for_next_stage = [] {
    if constexpr (HAS_CP_ASYNC) cp_async_wait<STAGES - 2>();
    __syncthreads();
  };

#pragma unroll
  for (int stage = 0; stage < STAGES - 1; stage++) {
#pragma unroll
    for (int part = 0; part < PARTS; part++) start_copies(part, stage * STAGE, steps.first + stage);
    commit_copies(stage * STAGE);
  }
  unsigned reading = 0, filling = (STAGES - 1) * STAGE;
  start_copies(0, filling, steps.first + STAGES - 1);
  Accumulator acc[WARP_M / 16][WARP_N / 8][4] = {};
  wait_for_next_stage();
  Fragments current;
  current.load(shared, warp_m, warp_n, 0);

  // The loads run one fragment ahead of the products, across steps too. So a step's one barrier comes before its last
  // product, when every warp has read the whole stage, and that product hides the first loads from the next stage.
#pragma unroll 1
  for (int step = steps.first; step < steps.end; step++) {
#pragma unroll
    for (int depth = 1; depth <= DEPTHS; depth++) {
      if constexpr (!DOUBLE_BUFFERS) current.multiply(acc);
      if (depth == DEPTHS) {
        commit_copies(filling);
        wait_for_next_stage();
        filling = reading, reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
      }
      Fragments next;
      next.load(shared + reading, warp_m, warp_n, depth % DEPTHS);
      start_copies(depth % DEPTHS, filling, step + STAGES - 1 + depth / DEPTHS);
      if constexpr (DOUBLE_BUFFERS) current.multiply(acc);
      current = next;
    }
  }

  // No copy is in flight, and all that was read after the last barrier is unused, so the stages are free.
  StagedRows& rows = ((StagedRows*)shared_memory)[warp];
#pragma unroll
  for (int i = 0; i < WARP_M / 16; i++) rows.store(acc[i], tensors, tile.batch, first_m + warp_m + 16 * i, first_n + warp_n);
}
