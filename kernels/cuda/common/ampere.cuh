// PTX wrappers for the asynchronous copies of sm_80 and later, and for ldmatrix. Addresses of type `unsigned` are in
// the shared-memory window.
#pragma once
#include "numbers.cuh"

// Copies 16 bytes, or writes zeros and reads nothing if not `inside`.
INLINE void cp_async(unsigned target, const void* source, bool inside) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(inside ? 16 : 0) : "memory");
}

// The same, but it does nothing unless `is_wanted`. It is predicated, as a branch would split the caller's loop into
// blocks that ptxas schedules apart.
INLINE void cp_async_if(bool is_wanted, unsigned target, const void* source, bool inside) {
  asm volatile("{ .reg .pred wanted, outside; setp.ne.b32 wanted, %2, 0; setp.eq.b32 outside, %3, 0;\n"
               "  @wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside; }"
               ::"r"(target), "l"(source), "r"((int)is_wanted), "r"((int)inside) : "memory");
}

INLINE void store_shared(unsigned target, uint4 chunk) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w) : "memory");
}

INLINE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's groups of copies are still in flight.
template <int PENDING> INLINE void cp_async_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four 8 x 8 matrices of 16-bit elements. Lanes 8i to 8i + 7 pass the addresses of the rows of matrix i.
template <bool TRANSPOSES = false> INLINE void ldmatrix(unsigned (&fragment)[4], unsigned address) {
  if constexpr (TRANSPOSES)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3]) : "r"(address));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3]) : "r"(address));
}
