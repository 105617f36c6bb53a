// Matmul and convolution on the tensor cores of sm_80 and later: mma.sync, fed by a cp.async pipeline. The operands are
// f16, bf16, tf32 or 8-bit integers.
//
// Knobs: a block computes a tile of BLOCK_M x BLOCK_N, and each of its warps WARP_M x WARP_N of that. The main loop
// takes BLOCK_K of K in each step, and its pipeline has STAGES stages.
// The solver also defines MMA_SHAPE and MMA_TYPES, for mma.cuh.
#include "operands.cuh"
#include "mma.cuh"
#include "tile_order.cuh"

constexpr int WARPS_N = BLOCK_N / WARP_N, THREADS = 32 * (BLOCK_M / WARP_M) * WARPS_N;
constexpr int CHUNK = 16 / sizeof(TypeA);  // the elements in one 16-byte cp.async

static_assert(sizeof(TypeA) == sizeof(TypeB), "mma.sync takes operands of one width");
static_assert(sizeof(TypeA) == 2 || (A_K_MAJOR && B_K_MAJOR), "ldmatrix can transpose only 16-bit elements");
static_assert(WARP_M % 16 == 0 && WARP_N % 16 == 0, "ldmatrix loads fragments of 16 rows");
static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "the warps' tiles must tile the block's");
static_assert(BLOCK_K % (2 * CHUNK) == 0, "one mma.sync takes 32 bytes of K");
static_assert(STAGES >= 2, "one stage is filled while another is read");

// One operand's slice of a K step. It keeps its global layout in shared memory, because ldmatrix can transpose it.
template <class Operand, int ROWS> struct Slice {
  static constexpr bool K_MAJOR = Operand::K_MAJOR;
  static constexpr int LINES = K_MAJOR ? ROWS : BLOCK_K, CHUNKS_PER_LINE = (K_MAJOR ? BLOCK_K : ROWS) / CHUNK;
  // 16 bytes of padding put the eight lines of an ldmatrix in different banks.
  static constexpr int PITCH = 16 * CHUNKS_PER_LINE + 16, BYTES = LINES * PITCH;

  static INLINE void copy(unsigned shared, const Tensors& tensors, Index batch, Index first_row, int step) {
    constexpr int CHUNKS = LINES * CHUNKS_PER_LINE;
#pragma unroll
    for (int i = 0; i < ceil_div(CHUNKS, THREADS); i++) {
      const int chunk = threadIdx.x + i * THREADS;
      if (CHUNKS % THREADS != 0 && chunk >= CHUNKS) break;
      const int line = chunk / CHUNKS_PER_LINE, along = chunk % CHUNKS_PER_LINE * CHUNK;
      const Index row = first_row + (K_MAJOR ? line : along), k = (Index)step * BLOCK_K + (K_MAJOR ? along : line);
      const Place place = Operand::at(batch, row, k);
      const bool inside = (Operand::ROWS_MULTIPLE % ROWS == 0 || row < Operand::actual_rows(tensors)) && (K % BLOCK_K == 0 || k < K) && place.inside;
      // A source size of 0 fills the chunk with zeros, which pads every ragged edge and every image.
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared + line * PITCH + along * (16 / CHUNK)),
                   "l"(Operand::tensor(tensors, row) + (inside ? place.offset : 0)), "r"(inside ? 16 : 0) : "memory");
    }
  }

  // Loads four 8 x 8 matrices. Each group of eight lanes passes the first row and k of one of them.
  static INLINE void load(unsigned (&fragment)[4], unsigned shared, int row, int k) {
    const int line = threadIdx.x % 8;
    if constexpr (K_MAJOR)
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                   : "r"(shared + (row + line) * PITCH + k * (16 / CHUNK)));
    else
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                   : "r"(shared + (k + line) * PITCH + 2 * row));
    if constexpr (FP16_ALT) {
#pragma unroll
      for (int i = 0; i < 4; i++) fragment[i] = f16_pair_as_bf16(fragment[i]);
    }
  }
};

using SliceA = Slice<OperandA, BLOCK_M>;
using SliceB = Slice<InterleavedB<8>, BLOCK_N>;  // the instruction takes 8 columns

extern "C" __global__ void __launch_bounds__(THREADS) matmul_mma(const Tensors tensors) {
  extern __shared__ __align__(16) char shared_memory[];  // each stage holds A's slice and then B's
  const unsigned shared = __cvta_generic_to_shared(shared_memory);
  constexpr int STAGE = SliceA::BYTES + SliceB::BYTES;

  const Tile tile = tile_at<ceil_div(M, BLOCK_M), ceil_div(B_COUNT * N, BLOCK_N), 8>(blockIdx.x);
  if (is_past_actual_size(tile, BLOCK_M, tensors)) return;
  const Index first_m = (Index)tile.row * BLOCK_M, first_n = (Index)tile.column * BLOCK_N;
  const KRange steps = k_range_of(tile.batch, BLOCK_K);
  const int step_count = steps.end - steps.first;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, matrix = lane / 8;
  const int warp_m = warp / WARPS_N * WARP_M, warp_n = warp % WARPS_N * WARP_N;

  // Every step commits a group, even an empty one, so that wait_group can count steps.
  auto start_copy = [&](int step) {
    if (step < step_count) {
      SliceA::copy(shared + step % STAGES * STAGE, tensors, tile.batch, first_m, steps.first + step);
      SliceB::copy(shared + step % STAGES * STAGE + SliceA::BYTES, tensors, tile.batch, first_n, steps.first + step);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll
  for (int step = 0; step < STAGES - 1; step++) start_copy(step);

  Accumulator acc[WARP_M / 16][WARP_N / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < step_count; step++) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();  // after this, every thread's copy has arrived and the previous stage is free
    start_copy(step + STAGES - 1);
    const unsigned stage = shared + step % STAGES * STAGE;
#pragma unroll
    for (int k = 0; k < BLOCK_K; k += 2 * CHUNK) {
      unsigned from_a[WARP_M / 16][4], from_b[WARP_N / 16][4];
#pragma unroll
      for (int i = 0; i < WARP_M / 16; i++) SliceA::load(from_a[i], stage, warp_m + 16 * i + matrix % 2 * 8, k + matrix / 2 * CHUNK);
#pragma unroll
      for (int j = 0; j < WARP_N / 16; j++)
        SliceB::load(from_b[j], stage + SliceA::BYTES, warp_n + 16 * j + matrix / 2 * 8, k + matrix % 2 * CHUNK);
#pragma unroll
      for (int i = 0; i < WARP_M / 16; i++)
#pragma unroll
        for (int j = 0; j < WARP_N / 8; j++) mma(acc[i][j], from_a[i], from_b[j / 2][j % 2 * 2], from_b[j / 2][j % 2 * 2 + 1]);
    }
  }

#pragma unroll
  for (int i = 0; i < WARP_M / 16; i++)
#pragma unroll
    for (int half = 0; half < 2; half++)
#pragma unroll
      for (int j = 0; j < WARP_N / 8; j += B_COUNT) {
        const Accumulator pair[2] = {acc[i][j][2 * half], acc[i][j][2 * half + 1]};
        store_with_epilogue(pair, tensors, tile.batch, first_m + warp_m + 16 * i + 8 * half + lane / 4,
                            (first_n + warp_n + 8 * j) / B_COUNT + lane % 4 * 2, acc[i][j + B_COUNT - 1] + 2 * half);
      }
}
