// Merges the splits that attention_decode.cu left in the workspace. The solver defines THREADS, and what partials.cuh
// needs.
#include "partials.cuh"
#include "dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) attention_merge(const Tensors tensors, const Partial* workspace) {
  const long long wanted = ((long long)blockIdx.x * THREADS + threadIdx.x) / MERGE_LANES, index = min(wanted, PARTIALS_IN_SPLIT - 1);
  const long long row = index / PARTIALS_IN_ROW, kv_head = row / (QUERIES * GROUP);
  TypeOut* const target = tensors.out + OUT_OFFSET(kv_head / KV_HEADS, kv_head % KV_HEADS * GROUP + row % GROUP, row / GROUP % QUERIES,
                                                   index % PARTIALS_IN_ROW * 8);
  pdl_launch_dependents();
  pdl_wait();
  Partial merged = merge_splits([&](int split) { return workspace[split * PARTIALS_IN_SPLIT + index]; });
  if (wanted == index && threadIdx.x % MERGE_LANES == 0) merged.store(target);
}
