// Blocks of a cluster, on sm_90 and later, can wait for each other and read each other's shared memory.
#pragma once
#include "numbers.cuh"

INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

INLINE float read_from_block(const float* shared, unsigned cluster_rank) {
  float value;
  asm volatile(
      "{ .reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %1, %2;\n"
      "ld.shared::cluster.f32 %0, [remote]; }"
      : "=f"(value) : "r"((unsigned)__cvta_generic_to_shared(shared)), "r"(cluster_rank) : "memory");
  return value;
}
