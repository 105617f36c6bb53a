// How attention_wgmma.cu divides its work among clusters and blocks, and how it lays out shared memory.
#pragma once
#include "hopper.cuh"
#include "attention_mask.h"

constexpr int CONSUMERS = BLOCK_M / 64;  // each consumer warpgroup has a strip of 64 queries
using Cluster = Peers<CLUSTER, 1, CLUSTER>;
using NoCluster = Peers<1, 1, 1>;

// A tile of Q, K or V is a row of boxes, each 64 elements wide, which is one row of the 128-byte swizzle.
constexpr int HEAD_BOXES = ceil_div(HEAD_DIM, 64), VALUE_BOXES = ceil_div(VALUE_DIM, 64);
constexpr int Q_BOX_BYTES = 64 * 128, KV_BOX_BYTES = BLOCK_N * 128, STORE_BOX_BYTES = 16 * 128;

static_assert(BLOCK_M % 64 == 0 && CONSUMERS >= 1 && CONSUMERS <= 3, "a block has one to three consumer warpgroups");
static_assert(BLOCK_N % 16 == 0 && BLOCK_N <= 256, "the weights are multiplied by V sixteen keys at a time");
static_assert(CLUSTER == 1 || CLUSTER == 2, "each block loads a share of K and V that starts on a group of 8 swizzled rows");

// A circular buffer of tiles. Each has a barrier that says when it is full, and one that says when it is empty again.
template <int BUFFERS, int BARRIERS, int SLOTS_, int BYTES_> struct Ring : StageRing<SLOTS_> {
  static constexpr int SLOTS = SLOTS_, BYTES = BYTES_, END = BUFFERS + SLOTS * BYTES, BARRIERS_END = BARRIERS + 16 * SLOTS;

  INLINE unsigned buffer(unsigned shared) const { return shared + BUFFERS + this->stage * BYTES; }
  INLINE unsigned full(unsigned shared) const { return shared + BARRIERS + 16 * this->stage; }
  INLINE unsigned empty(unsigned shared) const { return full(shared) + 8; }
  static INLINE void initialise(unsigned shared, int readers) {
    for (Ring each; !each.phase; each.advance()) mbarrier_init(each.full(shared), 1), mbarrier_init(each.empty(shared), readers);
  }
};

// The solver defines BARRIERS_AT, where the buffers end.
using QueryRing = Ring<0, BARRIERS_AT, QUERY_STAGES * CONSUMERS, HEAD_BOXES * Q_BOX_BYTES>;
using KeyRing = Ring<QueryRing::END, QueryRing::BARRIERS_END, STAGES, HEAD_BOXES * KV_BOX_BYTES>;
using ValueRing = Ring<KeyRing::END, KeyRing::BARRIERS_END, STAGES, VALUE_BOXES * KV_BOX_BYTES>;
constexpr int STORE_BUFFERS = ValueRing::END;
static_assert(STORE_BUFFERS + 4 * CONSUMERS * STORE_BOXES * STORE_BOX_BYTES == BARRIERS_AT, "the solver must agree on the layout");

// The blocks of a cluster share K and V. They take heads of one group if they can, since those have the same mask.
constexpr int CLUSTER_HEADS = GROUP % CLUSTER == 0 ? CLUSTER : 1, CLUSTER_ROWS = CLUSTER / CLUSTER_HEADS * BLOCK_M;
#define ROW_TILES(tensors) (unsigned(ACTUAL_QUERIES(tensors) + CLUSTER_ROWS - 1) / CLUSTER_ROWS)
#define HEAD_TILES(tensors) unsigned(ACTUAL_BATCH(tensors) * (HEADS / CLUSTER_HEADS))
#define TILES(tensors) (ROW_TILES(tensors) * HEAD_TILES(tensors))

// A block's queries start at `query`. It takes `steps` tiles of keys, from `key` on.
struct Work { int batch, head, query, length, key, steps; };

// The tile that this cluster takes in a round. Odd rounds run backwards, so that a cluster that had one of the longer
// tiles in one round has one of the shorter in the next.
INLINE unsigned tile_of_round(unsigned round) {
  const unsigned cluster = blockIdx.x / CLUSTER;
  return round * CLUSTERS + (round % 2 ? CLUSTERS - 1 - cluster : cluster);
}

// Tiles are ordered in sections of heads, whose keys and values stay in L2. A causal tile's length follows its row.
// Sections run down and up the rows in turn, so lengths never jump, and the last section ends with its shortest tiles.
// workbench/solvers/attention/schedule.py follows the same order.
INLINE Work work_of(unsigned tile, const Tensors& tensors) {
  const unsigned section = tile / (SECTION_HEADS * ROW_TILES(tensors)), within = tile % (SECTION_HEADS * ROW_TILES(tensors));
  const unsigned last_section = (HEAD_TILES(tensors) - 1) / SECTION_HEADS, last_heads = HEAD_TILES(tensors) - last_section * SECTION_HEADS;
  const bool is_last = section == last_section;
  const unsigned rank = is_last ? within / last_heads : within / SECTION_HEADS;
  const unsigned head = (section * SECTION_HEADS + (is_last ? within % last_heads : within % SECTION_HEADS)) * CLUSTER_HEADS;
  const int top = ((last_section - section) % 2 ? rank : ROW_TILES(tensors) - 1 - rank) * CLUSTER_ROWS;

  Work work;
  work.batch = head / HEADS;
  work.head = head % HEADS + Cluster::index() % CLUSTER_HEADS;
  work.query = top + Cluster::index() / CLUSTER_HEADS * BLOCK_M;
  work.length = key_length(tensors.kv_lengths, work.batch);
  const KeyRange seen = keys_of_any_query(top, min(top + CLUSTER_ROWS, QUERIES) - 1, work.length);
  const int first = seen.first & ~7, end = seen.end;  // an aligned start lets the bias be loaded in pairs
  // Queries that see no key still take one step, which is all masked.
  work.steps = max((end - first + BLOCK_N - 1) / BLOCK_N, 1);
  // Values past a sequence's length may be NaN, which a weight of 0 would not hide. So the steps end at the last key,
  // and may start before key 0, where TMA fills in zeros.
  work.key = HAS_KV_LENGTHS ? end - work.steps * BLOCK_N : first;
  return work;
}
