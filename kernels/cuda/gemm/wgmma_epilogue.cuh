// The epilogue of matmul_wgmma.cu, which each consumer runs for its own strips.
#pragma once
#include "wgmma_schedule.cuh"

static_assert(STORE_COLUMNS > 0 || !STORES_BY_TMA, "TMA stores only from shared memory");

// Copies a store buffer to rows that no tensor map describes, such as the pixels of one residue of a strided gradient,
// or rows of an odd length. Each lane moves STORE_WIDTH bytes at a time, and neighbouring lanes write one row.
template <int ROWS, int COLUMNS> INLINE void store_from_shared(unsigned buffer, const Tensors& tensors, Origin origin) {
  using Chunk = typename BitsOf<STORE_WIDTH>::Type;
  constexpr int ROW_BYTES = COLUMNS * sizeof(TypeOut), CHUNKS = ROW_BYTES / STORE_WIDTH;  // in a row
#pragma unroll 8
  for (int chunk = threadIdx.x % 32, i = 0; i < ROWS * CHUNKS / 32; i++, chunk += 32) {
    const Index m = origin.m + chunk / CHUNKS, n = origin.n + chunk % CHUNKS * (COLUMNS / CHUNKS);
    const Chunk bits = *(const Chunk*)__cvta_shared_to_generic(buffer + swizzle<ROW_BYTES>(STORE_WIDTH * chunk));
    if (m < ACTUAL_M(tensors) && n < N && OUT_INSIDE(origin.batch, m, n)) *(Chunk*)(tensors.out + OUT_OFFSET(origin.batch, m, n)) = bits;
  }
}

template <int ROWS, int COLUMNS> INLINE void store_buffer(unsigned buffer, const Tensors& tensors, const TensorMap& out, Origin origin) {
  if constexpr (!STORES_BY_TMA) {
    store_from_shared<ROWS, COLUMNS>(buffer, tensors, origin);
  } else if (threadIdx.x % 32 == 0) {
    const int outer = OUT_OFFSET(origin.batch, 0, 0) / OUT_OUTER_STRIDE;
    if constexpr (STREAMS_OUT) tma_store_streaming(out, buffer, origin.n, origin.m, outer);
    else tma_store(out, buffer, origin.n, origin.m, outer);
  }
}

// Applies the epilogue to values that are to be staged. The store skips whatever lies outside the output, but the
// epilogue's loads do not, so they are clamped.
template <int COUNT> INLINE void apply_clamped(Real (&values)[COUNT], const Tensors& tensors, int batch, int m, int n, const Accumulator* seconds) {
  if constexpr (N % COUNT == 0) {
    constexpr bool IS_RAGGED = M_MULTIPLE % (SWAPS ? BLOCK_M * CLUSTER_M : 16);
    apply_epilogue(values, tensors, batch, IS_RAGGED ? min(m, int(ACTUAL_M(tensors)) - 1) : m,
                   N_IS_WHOLE ? n : min(n, int(N) - COUNT), seconds);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i++) apply_clamped((Real(&)[1])values[i], tensors, batch, m, n + i, seconds + i);
  }
}

// A warp's part of a strip: 16 rows of the instruction, by OWN_COLUMNS of its columns. Accumulators 2p and 2p + 1 are in
// the instruction's row lane / 4 + 8 (p % 2), starting at its column 8 (p / 2) + 2 (lane % 4).
struct Strip {
  Origin corner;  // of the warp's part, or of the whole strip if the operands are swapped
  Origin own;

  INLINE Strip(const Work& work, int strip, int warp) : own(work.own) {
    const int along = 64 * strip, across = AlongK::index() * OWN_COLUMNS;
    corner = {work.start.batch, work.start.m + (SWAPS ? across : along + warp % 4 * 16), work.start.n + (SWAPS ? along : across)};
  }

  INLINE Origin place_of(int accumulator, int warp) const {
    const int lane = threadIdx.x % 32, along = lane / 4 + accumulator / 2 % 2 * 8;
    const int across = accumulator / 4 * 8 + lane % 4 * 2 + accumulator % 2;
    return {corner.batch, corner.m + (SWAPS ? across : along), corner.n + (SWAPS ? warp % 4 * 16 + along : across)};
  }

  INLINE bool is_own(const Tensors& tensors) const {
    return SWAPS ? N_IS_WHOLE || (corner.n >= own.n && corner.n < N)
                 : M_IS_WHOLE || (corner.m >= own.m && corner.m < ACTUAL_M(tensors));
  }

  // `across` is one of the instruction's columns.
  INLINE bool owns(int across) const {
    return SWAPS ? M_IS_WHOLE || corner.m + across >= own.m : N_IS_WHOLE || corner.n + across >= own.n;
  }
};

// One strip's sums. A tile with no steps is all zeros. They are substituted here, because ptxas serialises every wgmma
// if ordinary instructions write to the accumulators.
struct Sums {
  OwnAccumulators& acc;
  bool is_empty;
  INLINE Accumulator operator[](int i) const { return is_empty ? Accumulator(0) : acc[i]; }
  INLINE Accumulator second(int i) const { return (*this)[(B_COUNT - 1) * OWN_COLUMNS / 2 + i]; }
};

// A strip is staged in pieces of PIECE of the instruction's columns. Swapped, a warp has only 32 bytes of each row of
// the output. The warpgroup then stages 32 rows together, and each warp stores 8. Otherwise each warp has its own
// buffers and issues its own stores, so that it needs no barrier.
constexpr int PIECE = SWAPS ? 32 : STORE_COLUMNS ? STORE_COLUMNS : OWN_COLUMNS;
constexpr int STRIP_PIECES = ceil_div(OWN_COLUMNS, PIECE), PIECES = STRIPS * STRIP_PIECES;
constexpr bool STAGES_HALVES = STORE_COLUMNS > 0 && sizeof(TypeOut) == 2;
static_assert(!STORE_COLUMNS || !SWAPS || (STORE_COLUMNS == 64 && STAGES_HALVES && 32 * 128 == 4 * STORE_BUFFER_BYTES),
              "the pieces must fit the buffers");
static_assert(SWAPS || (OWN_COLUMNS % PIECE == 0 && 16 * STORE_COLUMNS * sizeof(TypeOut) <= STORE_BUFFER_BYTES),
              "the pieces must fit the buffers");

// When every block stores a large tile at once, L2 takes longer than the store buffers can hide. A consumer therefore
// keeps a tile's last pieces in registers, packed, and stores one every few steps of its next tile.
constexpr int SPARE_REGISTERS = (STORES_BY_TMA && !STREAM_K ? 200 : 184) - STRIPS * WGMMA_N / 2;  // the rest hold addresses
constexpr bool DEFERS = MANY_WAVES && STAGES_HALVES && REALLOCATES_REGISTERS &&
                        !PINGPONG && !PROMOTES && CLUSTER_K == 1 && !MAY_BE_EMPTY;
constexpr int DEFERRED_PIECES = DEFERS ? smaller(smaller(PIECES, SPARE_REGISTERS / (PIECE / 4)), int(Schedule::STEPS)) : 0;
constexpr int FIRST_DEFERRED = PIECES - DEFERRED_PIECES;
constexpr int STEPS_PER_PIECE = smaller(4, int(Schedule::STEPS) / (DEFERRED_PIECES ? DEFERRED_PIECES : 1));

template <class Out = TypeOut, int COLUMNS = STORE_COLUMNS> class Epilogue {
 public:
  INLINE Epilogue(unsigned shared, const Tensors& tensors, const TensorMap& out, int first_strip, int warp)
      : tensors(tensors), out(out), first_strip(first_strip), warp(warp),
        buffers(shared + STORE_BUFFERS + 2 * (SWAPS ? warp / 4 * 4 : warp) * STORE_BUFFER_BYTES) {}

  // `may_defer` promises that a whole tile follows.
  INLINE void store(OwnAccumulators (&acc)[STRIPS], bool is_empty, const Work& finished, bool may_defer) {
    work = finished, deferred_steps = may_defer * DEFERRED_PIECES * STEPS_PER_PIECE;
#pragma unroll
    for (int nth = 0; nth < STRIPS; nth++) {
      const Strip strip(work, first_strip + nth, warp);
      const Sums sums = {acc[nth], is_empty};
      if (!strip.is_own(tensors)) continue;  // tested once, so that one piece's loads can overlap the piece before
#pragma unroll
      for (int first = 0, index = nth * STRIP_PIECES; first < OWN_COLUMNS; first += PIECE, index++) {
        if constexpr (COLUMNS == 0) {
          store_from_registers(sums, strip, first);
        } else if constexpr (sizeof(Out) != 2) {
          if (strip.owns(first)) store_staged(sums, strip, first);
        } else if (SWAPS || strip.owns(first)) {
          auto pack = [&](int i) { return first + i / 2 * 8 < OWN_COLUMNS ? packed_pair(sums, strip, first / 4 + i) : 0; };
          if (index < FIRST_DEFERRED) {
            store_pairs(pack, strip, first);
          } else {
#pragma unroll
            for (int i = 0; i < PIECE / 4; i++) deferred[index][i] = pack(i);
            if (!may_defer) store_deferred(index);
          }
        }
      }
    }
  }

  INLINE void after_step(int step) {
    if constexpr (DEFERRED_PIECES > 0) {
      if (step >= deferred_steps) return;
#pragma unroll
      for (int index = FIRST_DEFERRED; index < PIECES; index++)
        if (step == (index - FIRST_DEFERRED) * STEPS_PER_PIECE) store_deferred(index);
    }
  }

  // Frees the registers of the pieces that the main loop has stored.
  INLINE void after_main_loop() {
    deferred_steps = 0;
#pragma unroll
    for (int i = 0; i < PIECES * PIECE / 4; i++) deferred[i % PIECES][i / PIECES] = 0;
  }

 private:
  const Tensors& tensors;
  const TensorMap& out;
  const int first_strip, warp;
  const unsigned buffers;
  unsigned buffer_index = 0;
  int deferred_steps = 0;
  // Neither is read before it is set. But left undefined, they make the compiler store pieces at the next tile's place.
  unsigned deferred[PIECES][PIECE / 4] = {};
  Work work = {};

  INLINE void store_from_registers(Sums sums, const Strip& strip, int first) const {
    constexpr int COUNT = SWAPS ? 1 : 2;  // how many of a thread's accumulators are neighbours in the output
#pragma unroll
    for (int i = first / 2; i < (first + PIECE) / 2 && i < OWN_COLUMNS / 2; i += COUNT) {
      const Origin at = strip.place_of(i, warp);
      const Accumulator values[2] = {sums[i], sums[i + COUNT - 1]}, seconds[2] = {sums.second(i), sums.second(i + COUNT - 1)};
      if (strip.owns(SWAPS ? i / 4 * 8 : i / 8 * 16))
        store_with_epilogue((const Accumulator(&)[COUNT])values, tensors, at.batch, at.m, at.n, seconds);
    }
  }

  INLINE void apply_to_pair(Real (&pair)[2], Sums sums, const Strip& strip, int p) const {
    pair[0] = sums[2 * p], pair[1] = sums[2 * p + 1];
    const Accumulator seconds[2] = {sums.second(2 * p), sums.second(2 * p + 1)};
    const Origin at = strip.place_of(2 * p, warp);
    if constexpr (SWAPS) {
      apply_clamped((Real(&)[1])pair[0], tensors, at.batch, at.m, at.n, seconds);
      apply_clamped((Real(&)[1])pair[1], tensors, at.batch, at.m + 1, at.n, seconds);
    } else {
      apply_clamped(pair, tensors, at.batch, at.m, at.n, seconds);
    }
  }

  INLINE unsigned packed_pair(Sums sums, const Strip& strip, int p) const {
    Real pair[2];
    apply_to_pair(pair, sums, strip, p);
    return narrow_pair<Out>(pair[0], pair[1]);
  }

  INLINE unsigned next_buffer() {
    if constexpr (!SWAPS) {
      if (STORES_BY_TMA && threadIdx.x % 32 == 0) tma_store_wait<1>();
      __syncwarp();
    }
    return buffers + (buffer_index ^= 1) * (SWAPS ? 4 : 1) * STORE_BUFFER_BYTES;
  }

  INLINE void send(unsigned buffer, const Strip& strip, int first) const {
    const auto [batch, m, n] = strip.corner;
    if constexpr (STORES_BY_TMA) fence_proxy_async();
    if constexpr (SWAPS) {
      if (STORES_BY_TMA && threadIdx.x % 32 == 0) tma_store_wait<0>();  // so the barrier also frees the other buffer
      asm volatile("bar.sync %0, 128;" ::"r"(STORE_BARRIERS + warp / 4) : "memory");
      if (const int row = first + warp % 4 * 8; row < OWN_COLUMNS && strip.owns(row))
        store_buffer<8, COLUMNS>(buffer + warp % 4 * 1024, tensors, out, {batch, m + row, n});
    } else {
      __syncwarp();
      store_buffer<16, COLUMNS>(buffer, tensors, out, {batch, m, n + first});
    }
  }

  // `pair_at` gives each of the piece's packed pairs.
  template <class Pairs> INLINE void store_pairs(Pairs pair_at, const Strip& strip, int first) {
    const unsigned buffer = next_buffer();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int across = 0, i = 0; across < PIECE && first + across < OWN_COLUMNS; across += 16, i += 4) {
      const int offset = SWAPS ? (across + lane / 16 * 8 + lane % 8) * 128 + warp % 4 * 32 + lane / 8 % 2 * 16
                               : 2 * (lane % 16 * COLUMNS + across + lane / 16 * 8);
      stmatrix<SWAPS>(buffer + swizzle<2 * COLUMNS>(offset), {pair_at(i), pair_at(i + 1), pair_at(i + 2), pair_at(i + 3)});
    }
    send(buffer, strip, first);
  }

  INLINE void store_deferred(int index) {
    const Strip strip(work, first_strip + index / STRIP_PIECES, warp);
    const int first = index % STRIP_PIECES * PIECE;
    if (strip.is_own(tensors) && (SWAPS || strip.owns(first))) store_pairs([&](int i) { return deferred[index][i]; }, strip, first);
  }

  // For 8-bit and 32-bit outputs, which stmatrix does not take.
  INLINE void store_staged(Sums sums, const Strip& strip, int first) {
    const unsigned buffer = next_buffer();
#pragma unroll
    for (int p = first / 4; p < (first + PIECE) / 4; p++) {
      const Origin at = strip.place_of(2 * p, warp);
      const int offset = (at.m - strip.corner.m) * COLUMNS + at.n - strip.corner.n - first;
      Out* const target = (Out*)__cvta_shared_to_generic(buffer + swizzle<sizeof(Out) * COLUMNS>(sizeof(Out) * offset));
      const Accumulator plain[2] = {sums[2 * p], sums[2 * p + 1]};
      Real pair[2];
      apply_to_pair(pair, sums, strip, p);
      if constexpr (HAS_EPILOGUE) store_vector<1, 2, 2>(target, pair);
      else store_vector<1, 2, 2>(target, plain);
    }
    send(buffer, strip, first);
  }
};
