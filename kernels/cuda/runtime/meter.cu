// The small kernels that checking and timing need. Each takes a grid of any size.
#include "numbers.cuh"

typedef unsigned long long u64;

#define FOR_EACH_INDEX(i, count) \
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (u64)gridDim.x * blockDim.x)

// Evicts L2 by reading. Writing would leave dirty lines, whose write-back the next kernel would pay for.
extern "C" __global__ void flush_cache(const uint4* zeros, u64 count, unsigned* never_written) {
  unsigned seen = 0;
  FOR_EACH_INDEX(i, count) {
    const uint4 loaded = __ldcg(zeros + i);
    seen |= loaded.x | loaded.y | loaded.z | loaded.w;
  }
  if (seen) *never_written = seen;
}

// Holds the stream until the host has queued the timed work, so that launch gaps stay out of the time.
// It gives up after `limit_ns`: under a profiler launches are synchronous, and the host could never release it.
extern "C" __global__ void hold_stream(const volatile unsigned* released, unsigned ticket, u64 limit_ns) {
  u64 start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (*released != ticket && now - start < limit_ns);
}

// The finaliser of SplitMix64.
INLINE u64 mix(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return x ^ (x >> 31);
}

template <class T> INLINE void fill_normal_as(T* values, u64 count, u64 seed, float spread) {
  FOR_EACH_INDEX(i, count) {
    const u64 bits = mix(seed + i * 0x9e3779b97f4a7c15ull);
    const float radius = ((bits >> 41) + 0.5f) * 0x1p-23f, angle = (bits & 0xffffff) * 0x1p-23f;
    const float length = spread * sqrtf(-2.0f * logf(radius)), cosine = cospif(angle);
    // The f64 product has more digits than f32 holds, so a kernel that works in f32 fails the check.
    if constexpr (same_type<T, f64>) values[i] = (double)length * cosine;
    else values[i] = narrow<T>(length * (same_type<T, u8> || same_type<T, u4> ? fabsf(cosine) : cosine));
  }
}

// The types are in the order of _TYPE_CODES in workbench/engines/cuda/meter.py.
#define FOR_EACH_GRAPH_TYPE(X) X(f32) X(f16) X(bf16) X(f64) X(f8_e5m2) X(f8_e4m3) X(s32) X(s8) X(u8) X(s4) X(u4)
#define FOR_EACH_TYPE(X) FOR_EACH_GRAPH_TYPE(X) X(short) X(unsigned short) X(unsigned) X(long long) X(u64)

#ifndef WITHOUT_FILL
extern "C" __global__ void fill_normal(void* values, u64 count, int type, u64 seed, float spread) {
#define FILL(T) if (type-- == 0) fill_normal_as((T*)values, count, seed, spread);
  FOR_EACH_GRAPH_TYPE(FILL)
}
#endif

extern "C" __global__ void checksum(const unsigned* words, u64 count, u64* total) {
  u64 sum = 0;
  FOR_EACH_INDEX(i, count) sum += mix(words[i] + (i << 32));
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

template <class T> INLINE auto comparable(T x) {
  if constexpr (__is_class(T)) return widen(x);
  else return x;
}

// The largest magnitude that a bound can have. It is finite for fp8, whose conversions saturate.
template <class T> INLINE double edge() { return same_type<T, f8_e5m2> ? 57344 : same_type<T, f8_e4m3> ? 448 : INFINITY; }

template <class T> INLINE bool is_poison(T x) {
  unsigned char bytes[sizeof(T)];
  memcpy(bytes, &x, sizeof(T));
  unsigned char common = 0xff;
  for (int i = 0; i < sizeof(T); i++) common &= bytes[i];
  return common == 0xff;
}

// It must start as zeros. `first` holds the complement of the index, so that atomicMax finds the lowest index.
struct Verdict { u64 outside, first, largest_error_bits; };

template <class T> INLINE void compare_as(const T* actual, const T* expected, const T* low, const T* high, u64 count, Verdict* verdict) {
  u64 outside = 0, first = 0;
  double largest_error = 0;
  FOR_EACH_INDEX(i, count) {
    const auto value = comparable(actual[i]), least = comparable(low[i]), most = comparable(high[i]);
    const bool is_open = (double)least <= -edge<T>() && (double)most >= edge<T>();
    const bool wants_nan = least != least;
    const bool passes = is_open || wants_nan ? !is_poison(actual[i]) && (is_open || value != value) : least <= value && value <= most;
    if (!passes) outside++, first = max(first, ~i);
    const double error = fabs((double)value - (double)comparable(expected[i]));
    if (!is_open && isfinite(error)) largest_error = fmax(largest_error, error);
  }
  if (outside) atomicAdd(&verdict->outside, outside), atomicMax(&verdict->first, first);
  // Doubles that are not negative are ordered as their bits are.
  const u64 bits = __double_as_longlong(largest_error);
  if (bits > *(volatile u64*)&verdict->largest_error_bits) atomicMax(&verdict->largest_error_bits, bits);
}

#ifndef WITHOUT_COMPARE
extern "C" __global__ void compare(const void* actual, const void* expected, const void* low, const void* high, u64 count, int type,
                                   Verdict* verdict) {
#define COMPARE(T) if (type-- == 0) compare_as((const T*)actual, (const T*)expected, (const T*)low, (const T*)high, count, verdict);
  FOR_EACH_TYPE(COMPARE)
}
#endif
