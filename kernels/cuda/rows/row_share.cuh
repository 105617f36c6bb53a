// Which elements of a row each thread takes, and the registers that hold them. rows.cuh describes the knobs.
#pragma once
#include "pieces.cuh"

constexpr Index LENGTH = REDUCES_N ? N : M;
constexpr int WIDTH = REDUCES_N ? 1 : VECTOR;  // the rows of one thread
constexpr int GROUPS = THREADS / LANES;        // a group is the LANES threads of a block that have the same rows
// A group has LANES_IN_WARP threads in each of WARPS warps, and they are LANE_STRIDE apart.
constexpr int LANE_STRIDE = REDUCES_N ? 1 : GROUPS;
constexpr int LANES_IN_WARP = smaller(LANES, ceil_div(32, LANE_STRIDE)), WARPS = LANES / LANES_IN_WARP;

// A row is a head, whole vectors, and a tail. The head brings the vectors to an aligned address, so its length can
// differ from row to row. The elements of the head and the tail are the row's edges, which are accessed one by one.
constexpr Index LONGEST_HEAD = PEELS ? VECTOR - 1 : 0;
constexpr Index MOST_VECTORS = REDUCES_N ? N / VECTOR : M, FEWEST_VECTORS = REDUCES_N ? (N - LONGEST_HEAD) / VECTOR : M;
constexpr Index MOST_EDGES = REDUCES_N ? N - FEWEST_VECTORS * VECTOR : 0;

// Vectors are interleaved among all the threads of a row, which load them in rounds. Only a thread's last vector can
// lie past the row's end, and the edges go with the last round.
constexpr Index ROW_THREADS = (Index)LANES * SPLIT, PER_THREAD = ceil_div(MOST_VECTORS, ROW_THREADS);
constexpr Index EARLY_ROUNDS = PER_THREAD ? (PER_THREAD - 1) / UNROLL : 0;
constexpr int PER_ROUND = ceil_div(PER_THREAD, EARLY_ROUNDS + 1), IN_LAST_ROUND = PER_THREAD - EARLY_ROUNDS * PER_ROUND;
constexpr int EDGES = ceil_div(MOST_EDGES, ROW_THREADS);
constexpr bool IS_RAGGED = FEWEST_VECTORS < PER_THREAD * ROW_THREADS;

static_assert(THREADS % 32 == 0 && THREADS % LANES == 0 && (LANES & (LANES - 1)) == 0, "the shuffles need whole warps of equal groups");
static_assert(REDUCES_N || N % VECTOR == 0, "a vector that crosses rows must not pass the last row");
static_assert(!PEELS || FEWEST_VECTORS > 0, "a load past a row's end is moved to its first vector");

constexpr int LAST_PASS = 2;  // the statistics take up to two passes over a row, and this one writes the outputs

struct Position {
  Index m, n;
  bool is_inside;  // if not, (m, n) is some other place in the row: a load needs no branch, and its value is ignored
};

// A thread's share of its rows.
struct Share {
  Index row, first, head;
  bool is_real;  // a thread past the last row repeats that row, because the shuffles need the whole warp

  INLINE Share(Index wanted_row, Index first, Index rows) : row(min(wanted_row, rows - WIDTH)), first(first), head(0) {
    is_real = (REDUCES_N ? M_MULTIPLE : N) % (GROUPS * WIDTH) == 0 || wanted_row < rows;
#if PEELS
    head = -ROW_START(row) & (VECTOR - 1);
#endif
  }

  INLINE Index vectors() const { return REDUCES_N ? (N - head) / VECTOR : M; }

  INLINE Position vector(Index index, bool may_pass_end) const {
    const Index wanted = first + index * ROW_THREADS;
    const bool is_inside = !may_pass_end || wanted < vectors();
    const Index item = is_inside ? wanted : 0;
    return {REDUCES_N ? row : item, REDUCES_N ? head + item * VECTOR : row, is_inside};
  }

  INLINE Position edge(int index) const {
    const Index item = first + index * ROW_THREADS, n = item < head ? item : item + vectors() * VECTOR;
    return {row, n < N ? n : 0, n < N};
  }
};

// COUNT pieces of SIZE elements. A row's values stay in these registers between its statistics and its output.
template <int COUNT, int SIZE> struct Pieces {
  Position at[COUNT + !COUNT];
  Prologue<SIZE> before[COUNT + !COUNT];
  Packed<TypeKept, SIZE> kept[COUNT + !COUNT];
  Epilogue<SIZE> after[COUNT + !COUNT];

  template <class Visitor> static INLINE void for_each(Visitor visit) {
#pragma unroll
    for (int u = 0; u < COUNT; u++) visit(u);
  }

  template <class Locator> INLINE explicit Pieces(Locator locate) {
    for_each([&](int u) { at[u] = locate(u); });
  }

  INLINE void load(const Tensors& tensors) {
    for_each([&](int u) { before[u].load(tensors, at[u].m, at[u].n); });
  }

  INLINE void run_prologue(const Tensors& tensors, bool saves) {
    for_each([&](int u) { kept[u] = before[u].run(tensors, at[u].m, at[u].n, saves && at[u].is_inside); });
  }

  // Folds the values of the thread's row w into `total`.
  template <class Total, class Fold> INLINE Total fold(int w, int pass, Total total, Fold step) const {
    for_each([&](int u) {
      Total next = total;
#pragma unroll
      for (int i = w; i < SIZE; i += WIDTH) next = step(next, kept[u].widened(i, pass));
      if (at[u].is_inside) total = next;
    });
    return total;
  }

  // The epilogue's inputs are loaded AHEAD pieces before they are used.
  INLINE void start_epilogue(const Tensors& tensors) {
    for_each([&](int u) { if (u < AHEAD) after[u].load(tensors, at[u].m, at[u].n); });
  }

  template <class Normaliser> INLINE void store(const Tensors& tensors, const Normaliser (&normalise)[WIDTH]) {
    for_each([&](int u) {
      if (at[u].is_inside) after[u].store(tensors, at[u].m, at[u].n, [&](int i) { return normalise[i % WIDTH](kept[u].widened(i, LAST_PASS)); });
      if (u + AHEAD < COUNT) after[u + AHEAD].load(tensors, at[u + AHEAD].m, at[u + AHEAD].n);
    });
  }
};

// The vectors of one round, and its edges.
template <bool IS_LAST> struct Round {
  static constexpr int COUNT = IS_LAST ? IN_LAST_ROUND : PER_ROUND;
  static constexpr bool IS_FULL = !IS_LAST || (!IS_RAGGED && !EDGES);
  Pieces<COUNT, VECTOR> vectors;
  Pieces<IS_LAST ? EDGES : 0, 1> edges;

  INLINE Round(Share share, Index round)
      : vectors([&](int u) { return share.vector(round * PER_ROUND + u, IS_LAST && IS_RAGGED && u == COUNT - 1); }),
        edges([&](int u) { return share.edge(u); }) {}

  INLINE void load(const Tensors& tensors) { vectors.load(tensors), edges.load(tensors); }
  INLINE void run_prologue(const Tensors& tensors, bool saves) { vectors.run_prologue(tensors, saves), edges.run_prologue(tensors, saves); }
  INLINE void start_epilogue(const Tensors& tensors) { vectors.start_epilogue(tensors), edges.start_epilogue(tensors); }
  template <class Normaliser> INLINE void store(const Tensors& tensors, const Normaliser (&normalise)[WIDTH]) {
    vectors.store(tensors, normalise), edges.store(tensors, normalise);
  }
};

struct Add {
  INLINE float operator()(float a, float b) const { return a + b; }
};

// The values that a warp has of one row in one round. Each lane of the row gets the same results.
template <bool IS_LAST> struct WarpValues {
  const Round<IS_LAST>& round;
  int w;
  mutable int passes = 0;

  template <class Total, class Fold> INLINE Total fold(Total start, Fold step) const {
    const int pass = passes++;
    return round.edges.fold(w, pass, round.vectors.fold(w, pass, start, step), step);
  }

  // `step` folds a value into a thread's total, and `combine` joins two threads' totals.
  template <class Fold, class Combine> INLINE float reduce(float start, Fold step, Combine combine) const {
    return across_lanes(fold(start, step), combine);
  }

  template <class Term> INLINE float sum(Term term) const {
    return reduce(0.0f, [&](float total, float x) { return total + term(x); }, Add());
  }

  // Two sums in one pass.
  template <class Terms> INLINE float2 sums(Terms terms) const {
    const auto step = [&](float2 total, float x) { return float2{total.x + terms(x).x, total.y + terms(x).y}; };
    const float2 own = fold(float2{}, step);
    return {across_lanes(own.x, Add()), across_lanes(own.y, Add())};
  }

  INLINE float count() const {
    if constexpr (Round<IS_LAST>::IS_FULL) return Round<IS_LAST>::COUNT * (VECTOR / WIDTH) * LANES_IN_WARP;
    int own = 0;
    round.vectors.for_each([&](int u) { own += round.vectors.at[u].is_inside * (VECTOR / WIDTH); });
    round.edges.for_each([&](int u) { own += round.edges.at[u].is_inside; });
    return across_lanes(own, Add());
  }

  template <class Combine> static INLINE float across_lanes(float own, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < LANES_IN_WARP; distance *= 2)
      own = combine(own, __shfl_xor_sync(0xffffffff, own, distance * LANE_STRIDE));
    return own;
  }
};
