// Merges the splits that attention_decode.cu left in the workspace, which has the axes (batch, KV head, packed row,
// split). The solver defines THREADS, SPLIT, the MERGE_LANES that share one merge, and PARTIAL_ROW_BYTES.
#include "partials.cuh"
#include "dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) attention_merge(const Tensors tensors, const PartialRow* workspace) {
  const long long all_quads = (long long)ACTUAL_BATCH(tensors) * HEADS * QUERIES * QUADS;
  const long long wanted = ((long long)blockIdx.x * THREADS + threadIdx.x) / MERGE_LANES, index = min(wanted, all_quads - 1);
  const long long row = index / QUADS, kv_head = row / (QUERIES * GROUP);
  TypeOut* const target = tensors.out + OUT_OFFSET(kv_head / KV_HEADS, kv_head % KV_HEADS * GROUP + row % GROUP, row / GROUP % QUERIES, 0);
  pdl_launch_dependents();
  pdl_wait();
  const Partial merged = merge<SPLIT, MERGE_LANES>(workspace + row * SPLIT, 1, index % QUADS);
  if (wanted == index && threadIdx.x % MERGE_LANES == 0) merged.finish(target, index % QUADS);
}
