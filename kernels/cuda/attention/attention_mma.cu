// Fused attention on the tensor cores of sm_80 and later, for many queries. A block takes a tile of rows through all
// the keys that they see.
//
// Knobs: BLOCK_M, BLOCK_N, WARP_M and STAGES, which mma_mainloop.cuh describes. The solver also defines the rest of that
// header's macros, the RESIDENT blocks that an SM should hold, and SECTION_HEADS.
#include "mma_mainloop.cuh"
#include "dependent_launch.cuh"
#include "vectors.cuh"

// 16 bytes of padding put the rows of a strip in different banks.
constexpr int OUT_CHUNKS = VALUE_DIM * sizeof(TypeOut) / 16, OUT_PITCH = TileV::COLUMNS * sizeof(TypeOut) + 16;

static_assert(WARPS_N == 1 && SPLIT == 1, "a warp finishes its rows alone");
static_assert(sizeof(TypeOut) >= 2, "the rows of the output must be multiples of 16 bytes");
static_assert(WARPS_M * 16 * OUT_PITCH <= SHARED_BYTES, "each warp stages a strip of the output in shared memory");

// Blocks start in the order of their index. They work through sections of KV heads whose K and V fit in L2 together.
// Within a section the last rows come first: under a causal mask they see the most keys, so short tiles fill the tail.
INLINE RowTile tile_of_block() {
  constexpr unsigned ALL_HEADS = BATCH * KV_HEADS, SECTION_TILES = SECTION_HEADS * ROW_TILES;
  const unsigned first_head = blockIdx.x / SECTION_TILES * SECTION_HEADS, within = blockIdx.x % SECTION_TILES;
  const unsigned heads = ALL_HEADS % SECTION_HEADS == 0 ? SECTION_HEADS : min(SECTION_HEADS, ALL_HEADS - first_head);
  const unsigned head = first_head + within % heads;
  return {int(head / KV_HEADS), int(head % KV_HEADS), int(ROW_TILES - 1 - within / heads) * BLOCK_M};
}

// A lane holds only two adjacent columns, so the strip goes through shared memory and leaves in 16-byte stores.
INLINE void store_strip(const Tensors& tensors, RowTile tile, int first_row, const float (&out)[TileV::COLUMNS / 2], char* staging) {
#pragma unroll
  for (int i = 0; i < TileV::COLUMNS / 2; i += 2)
    store_vector<1, 2, 2>((TypeOut*)(staging + (lane_row() + 8 * row_half(i)) * OUT_PITCH) + lane_column() + column_step(i), out + i);
  __syncwarp();
#pragma unroll
  for (int step = 0; step < 16; step += 4) {
    const int line = step + threadIdx.x % 32 / 8;
    uint4* const target = (uint4*)tile.output(tensors, first_row + line);
#pragma unroll
    for (int first = 0; first < OUT_CHUNKS; first += 8)
      if (const int chunk = first + threadIdx.x % 8; chunk < OUT_CHUNKS && (ROWS % BLOCK_M == 0 || first_row + line < ROWS))
        target[chunk] = ((const uint4*)(staging + line * OUT_PITCH))[chunk];
  }
  __syncwarp();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) attention_mma(const Tensors tensors) {
  extern __shared__ __align__(128) char shared_memory[];
  const RowTile tile = tile_of_block();
  if (IS_PAST_ACTUAL_SIZE(tensors, tile.batch, tile.first)) return;
  pdl_wait();
  const int length = key_length(tensors.kv_lengths, tile.batch);

  Accumulators acc;
  attend(acc, tensors, tile, tile.keys(length), length, __cvta_generic_to_shared(shared_memory));
  pdl_launch_dependents();

  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) {
    float factors[2];
    acc.softmax[strip].normalisers(factors);
    scale_rows(acc.out[strip], factors);
    store_strip(tensors, tile, tile.first + warp * WARP_M + 16 * strip, acc.out[strip], shared_memory + warp * 16 * OUT_PITCH);
  }
}
