// The kernel that the row-wise operations share. It loads a row and keeps it on chip, reduces it to its statistics
// within warps, then across a block and across blocks, and writes the outputs from the values that it kept.
//
// Knobs:
//   THREADS  the threads in a block
//   VECTOR   the elements in one load
//   LANES    the threads of a block that share a row
//   SPLIT    the blocks that share a row
//   UNROLL   the most vectors that a thread holds in registers; it loads more than that in several rounds
//   STASH    whether the rounds before the last are kept in shared memory, rather than read again
//   AHEAD    how many vectors of the epilogue's inputs, such as weights, are loaded before they are needed
// The solver also defines REDUCES_N, which is set if a vector lies within one row; PEELS, which is set if rows start at
// unaligned addresses; BLOCKS_PER_SM, which limits the registers; and PASS:
//   SINGLE   One launch does everything. The blocks of a row are a cluster, and send each other their statistics.
//   PARTIAL  The first of two launches, for a SPLIT that does not fit in a cluster. Each block writes its statistics to
//            the workspace.
//   FINAL    The second launch, which merges those statistics and writes the outputs. To normalise, it reads the row again.
//
// The kernel is rows<Statistics>, and each operation's file defines one Statistics: up to four floats that describe a
// part of a row, and that start as those of an empty part. It has:
//   of          the statistics of a WarpValues
//   merged      the statistics of two parts together
//   NORMALISES  whether there is an output for each element, rather than one for each row
//   result      from a whole row's statistics, its one output, or else the function from an element to its output
#pragma once
#include "dependent_launch.cuh"
#include "hopper.cuh"
#include "row_share.cuh"

#define SINGLE 0
#define PARTIAL 1
#define FINAL 2
#define USES_CLUSTER (PASS == SINGLE && SPLIT > 1)

static_assert((SPLIT & (SPLIT - 1)) == 0, "statistics are merged in pairs");
static_assert(!USES_CLUSTER || SPLIT <= 8, "a portable cluster has at most 8 blocks");
static_assert(!STASH || PASS == SINGLE, "shared memory does not outlive a launch");

// A thread's place in its block.
INLINE int group_index() { return REDUCES_N ? threadIdx.x / LANES : threadIdx.x % GROUPS; }
INLINE int lane_index() { return REDUCES_N ? threadIdx.x % LANES : threadIdx.x / GROUPS; }

// Merges the statistics of each COUNT neighbouring lanes of a row, and gives all of them the result.
template <int COUNT, class Statistics> INLINE Statistics merge_lanes(Statistics own) {
#pragma unroll
  for (int distance = 1; distance < COUNT; distance *= 2) {
    float fields[sizeof(Statistics) / 4];
    memcpy(fields, &own, sizeof(own));
#pragma unroll
    for (float& field : fields) field = __shfl_xor_sync(0xffffffff, field, distance * LANE_STRIDE);
    Statistics other;
    memcpy(&other, fields, sizeof(other));
    own = own.merged(other);
  }
  return own;
}

// Statistics in shared memory or the workspace, padded to the size of a store to another block.
struct alignas(16) Slot {
  unsigned words[4];
  template <class Statistics> static INLINE Slot holding(Statistics statistics) {
    Slot slot = {};
    memcpy(slot.words, &statistics, sizeof(statistics));
    return slot;
  }
  template <class Statistics> INLINE Statistics read() const {
    Statistics statistics;
    memcpy(&statistics, words, sizeof(statistics));
    return statistics;
  }
};

// The slots of COUNT parts of each of the block's rows.
template <int COUNT> using Parts = Slot[WIDTH][COUNT][GROUPS];

// Every warp merges all the parts for itself, which saves a second barrier.
template <class Statistics, int COUNT> INLINE void merge_parts(Statistics (&statistics)[WIDTH], const Parts<COUNT>& parts) {
  constexpr int READERS = smaller(COUNT, LANES_IN_WARP);
  const int first = lane_index() % READERS;
#pragma unroll
  for (int w = 0; w < WIDTH; w++) {
    Statistics own = parts[w][first][group_index()].template read<Statistics>();
#pragma unroll
    for (int i = READERS; i < COUNT; i += READERS) own = own.merged(parts[w][first + i][group_index()].template read<Statistics>());
    statistics[w] = merge_lanes<READERS>(own);
  }
}

template <class Statistics> INLINE void merge_warps(Statistics (&statistics)[WIDTH]) {
  if constexpr (WARPS > 1) {
    __shared__ Parts<WARPS> parts;
    if (lane_index() % LANES_IN_WARP == 0)
#pragma unroll
      for (int w = 0; w < WIDTH; w++) parts[w][lane_index() / LANES_IN_WARP][group_index()] = Slot::holding(statistics[w]);
    __syncthreads();
    merge_parts(statistics, parts);
  }
}

// Each block stores its statistics into every block of its cluster, and then waits only for what it receives.
struct ClusterExchange {
  Parts<SPLIT> parts;
  unsigned long long barrier;

  INLINE unsigned barrier_address() const { return __cvta_generic_to_shared(&barrier); }

  // A block may be written to only once its barrier is ready. The wait for that comes after the loads, which hide it.
  INLINE void open() {
    if (threadIdx.x == 0) {
      mbarrier_init(barrier_address(), 1);
      mbarrier_expect_bytes(barrier_address(), sizeof(parts));
      fence_mbarrier_init();
    }
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }

  template <class Statistics> INLINE void merge(Statistics (&statistics)[WIDTH], int split) {
    cluster_wait();
    for (int rank = lane_index(); rank < SPLIT; rank += LANES)
#pragma unroll
      for (int w = 0; w < WIDTH; w++)
        dsmem_store_async(__cvta_generic_to_shared(&parts[w][split][group_index()]), barrier_address(), rank,
                          Slot::holding(statistics[w]).words);
    mbarrier_wait(barrier_address(), 0);
    merge_parts(statistics, parts);
  }
};

// A thread's vector `index` in shared memory. No other thread touches it, so it needs no barrier.
INLINE Packed<TypeKept, VECTOR>& stashed(Index index) {
  extern __shared__ Packed<TypeKept, VECTOR> stash[];
  return stash[index * THREADS + threadIdx.x];
}

template <class Statistics, bool IS_LAST> INLINE void accumulate(Statistics (&statistics)[WIDTH], const Round<IS_LAST>& round) {
#pragma unroll
  for (int w = 0; w < WIDTH; w++) {
    const Statistics own = Statistics::of(WarpValues<IS_LAST>{round, w});
    statistics[w] = EARLY_ROUNDS ? statistics[w].merged(own) : own;
  }
}

template <class Statistics> INLINE void accumulate_early_rounds(Statistics (&statistics)[WIDTH], const Tensors& tensors, Share share) {
#pragma unroll 1
  for (Index index = 0; index < EARLY_ROUNDS; index++) {
    Round<false> round(share, index);
    round.load(tensors);
    round.run_prologue(tensors, share.is_real);
    if constexpr (STASH) round.vectors.for_each([&](int u) { stashed(index * PER_ROUND + u) = round.vectors.kept[u]; });
    accumulate(statistics, round);
  }
}

// It goes backwards, because the rounds that were read last are the likeliest to be still in L2.
template <class Normaliser> INLINE void store_early_rounds(const Normaliser (&normalise)[WIDTH], const Tensors& tensors, Share share) {
#pragma unroll 1
  for (Index index = EARLY_ROUNDS - 1; index >= 0; index--) {
    Round<false> round(share, index);
    if constexpr (!STASH) round.load(tensors);
    round.start_epilogue(tensors);
    if constexpr (STASH) round.vectors.for_each([&](int u) { round.vectors.kept[u] = stashed(index * PER_ROUND + u); });
    else round.run_prologue(tensors, false);
    round.store(tensors, normalise);
  }
}

template <class Statistics> INLINE void store_results(const Statistics (&statistics)[WIDTH], const Tensors& tensors, Share share) {
  const Index m = REDUCES_N ? share.row : 0, n = REDUCES_N ? 0 : share.row;
  Epilogue<WIDTH> epilogue;
  epilogue.load(tensors, m, n);
  epilogue.store(tensors, m, n, [&](int w) { return statistics[w].result(); });
}

template <class Statistics> __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
#if USES_CLUSTER
__cluster_dims__(SPLIT, 1, 1)
#endif
rows(const Tensors tensors, Parts<SPLIT>* workspace) {
  constexpr bool NORMALISES = Statistics::NORMALISES && PASS != PARTIAL;
  // With one output for each row, the FINAL launch needs only one block for each.
  constexpr int BLOCKS_PER_ROW = PASS == FINAL && !NORMALISES ? 1 : SPLIT;
  const Index slab = blockIdx.x / BLOCKS_PER_ROW, split = blockIdx.x % BLOCKS_PER_ROW;
  const Index row_count = REDUCES_N ? ACTUAL_M(tensors) : N;
  if (SIZE_VARIES && slab * GROUPS * WIDTH >= row_count) return;
  const Share share((slab * GROUPS + group_index()) * WIDTH, split * LANES + lane_index(), row_count);
  Round<true> last(share, EARLY_ROUNDS);
  Statistics statistics[WIDTH];
#if USES_CLUSTER
  __shared__ ClusterExchange exchange;
  exchange.open();
#endif

  if constexpr (PASS == FINAL) {
    // The PARTIAL launch lets this one start only once the inputs are ready, so these loads need not wait.
    if constexpr (NORMALISES) last.load(tensors), last.start_epilogue(tensors);
    pdl_wait();
    pdl_launch_dependents();
#pragma unroll
    for (int w = 0; w < WIDTH; w++) {
#pragma unroll 4
      for (int part = lane_index(); part < SPLIT; part += LANES)
        statistics[w] = statistics[w].merged(workspace[slab][w][part][group_index()].template read<Statistics>());
      statistics[w] = merge_lanes<LANES_IN_WARP>(statistics[w]);
    }
    if constexpr (NORMALISES) last.run_prologue(tensors, false);
  } else {
    if constexpr (PASS == SINGLE) pdl_launch_dependents();
    // While the kernel before this one finishes, the weights can come from DRAM.
    if (NORMALISES && slab == 0)
      last.vectors.for_each([&](int u) { prefetch_epilogue_inputs(tensors, 0, last.vectors.at[u].m, last.vectors.at[u].n); });
    pdl_wait();
    if constexpr (PASS == PARTIAL) pdl_launch_dependents();
    accumulate_early_rounds(statistics, tensors, share);
    last.load(tensors);
    if constexpr (NORMALISES) last.start_epilogue(tensors);
    last.run_prologue(tensors, share.is_real);
    accumulate(statistics, last);
  }

  merge_warps(statistics);
#if USES_CLUSTER
  exchange.merge(statistics, split);
#endif

  if constexpr (PASS == PARTIAL) {
    if (lane_index() == 0)
#pragma unroll
      for (int w = 0; w < WIDTH; w++) workspace[slab][w][split][group_index()] = Slot::holding(statistics[w]);
  } else if constexpr (NORMALISES) {
    if (!share.is_real) return;
    decltype(statistics[0].result()) normalise[WIDTH];
#pragma unroll
    for (int w = 0; w < WIDTH; w++) normalise[w] = statistics[w].result();
    last.store(tensors, normalise);
    store_early_rounds(normalise, tensors, share);
  } else {
    if (share.is_real && share.first == 0) store_results(statistics, tensors, share);
  }
}
