// On sm_90 and later, the second of two kernels can be launched while the first still runs.
#pragma once
#include "numbers.cuh"

INLINE void let_the_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_the_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For what the last kernel wrote. __ldg will not do: it promises that nothing changes while this one runs.
template <class T, int COUNT> INLINE void load_fresh(T (&run)[COUNT], const T* first) {
  if constexpr (same_type<T, float> && COUNT % 4 == 0) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
      const float4 loaded = __ldcg((const float4*)(first + i));
      run[i] = loaded.x, run[i + 1] = loaded.y, run[i + 2] = loaded.z, run[i + 3] = loaded.w;
    }
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i++) run[i] = __ldcg(first + i);
  }
}
