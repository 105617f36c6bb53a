// PTX wrappers for Hopper's mbarriers, distributed shared memory, Tensor Memory Accelerator (TMA) and wgmma. Addresses
// of type `unsigned` are in the shared-memory window.
#pragma once
#include "cluster.cuh"

struct alignas(64) TensorMap { unsigned long long opaque[16]; };

INLINE void mbarrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes this thread's new mbarriers visible to the whole cluster, once it has synchronised.
INLINE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Returns once the phase with this parity has completed. A new barrier counts as having completed parity 1.
INLINE void mbarrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra RETRY; }" ::"r"(barrier), "r"(parity) : "memory");
}

// Arrives, and tells the barrier how many bytes of asynchronous copies its phase must also wait for.
INLINE void mbarrier_expect_bytes(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void mbarrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// A position in a circular buffer of stages, and the parity of its barriers' phase.
template <unsigned SIZE> struct StageRing {
  unsigned stage = 0, phase = 0;
  // `count` is at most one lap. `skip` takes any, and divides.
  INLINE void advance(unsigned count = 1) {
    if ((stage += count) >= SIZE) stage -= SIZE, phase ^= 1;
  }
  INLINE void skip(unsigned count) { phase ^= (stage + count) / SIZE & 1, stage = (stage + count) % SIZE; }
};

// The address of the same shared variable in another block of the cluster.
INLINE unsigned dsmem_address(unsigned address, unsigned cluster_rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(cluster_rank));
  return remote;
}

INLINE void mbarrier_arrive_remote(unsigned barrier, unsigned cluster_rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(dsmem_address(barrier, cluster_rank)) : "memory");
}

// Writes 16 bytes into the shared memory of a block of the cluster, and counts them on that block's barrier. The
// barrier makes them visible, so no fence is needed.
INLINE void dsmem_store_async(unsigned target, unsigned barrier, unsigned cluster_rank, const unsigned (&words)[4]) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               ::"r"(dsmem_address(target, cluster_rank)), "r"(dsmem_address(barrier, cluster_rank)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

// A group of COUNT blocks that includes this one, in a cluster of SIZE blocks. Their ranks are STRIDE apart.
template <int COUNT_, int STRIDE, int SIZE> struct Peers {
  static_assert(SIZE % (COUNT_ * STRIDE) == 0, "the groups must tile the cluster");
  static constexpr int COUNT = COUNT_;
  static INLINE int index() { return blockIdx.x / STRIDE % COUNT; }
  static INLINE unsigned rank_of(int peer) { return blockIdx.x % SIZE + (peer - index()) * STRIDE; }
  static INLINE unsigned short mask() { return ((1 << COUNT * STRIDE) - 1) / ((1 << STRIDE) - 1) << rank_of(0); }
};

using NoMulticast = Peers<1, 1, 1>;

// True in one lane. Behind a test of the lane's number, ptxas would wrap each TMA instruction in a loop over lanes.
INLINE bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

constexpr unsigned long long EVICT_FIRST = 0x12f0000000000000;  // what createpolicy gives for it

INLINE void tma_prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Loads one box. A multicast writes the box, and signals the barrier, at the same addresses in each block of the group.
template <class Multicast> INLINE void tma_load(unsigned target, const TensorMap& map, unsigned barrier, int x, int y, int z) {
  if constexpr (Multicast::COUNT == 1)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(Multicast::mask()) : "memory");
}

// Loads a box that nothing will read again, so L2 evicts it before any other data.
INLINE void tma_load_streaming(unsigned target, const TensorMap& map, unsigned barrier, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6;"
               ::"r"(target), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "l"(EVICT_FIRST) : "memory");
}

template <class Multicast> INLINE void tma_load(unsigned target, const TensorMap& map, unsigned barrier, int4 at) {
  if constexpr (Multicast::COUNT == 1)
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(Multicast::mask()) : "memory");
}

// Brings one box into L2.
INLINE void tma_prefetch(const TensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               ::"l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory");
}

// Where an im2col load starts. Its box has the pixels that one filter tap reads at consecutive positions of the window.
// The spatial axes are listed innermost first.
template <int AXES> struct Im2colCoordinates { int channel, position[AXES], image; unsigned short tap[AXES]; };

template <class Multicast, int AXES>
INLINE void tma_load(unsigned target, const TensorMap& map, unsigned barrier, Im2colCoordinates<AXES> at) {
  static_assert(AXES >= 1 && AXES <= 3, "an im2col tensor map has one to three spatial axes");
#define IM2COL_TO(rank, cast, positions, taps, targets)                                                        \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" cast \
               " [%0], [%1, {%4, " positions ", %5}], [%2], {" taps "}" targets ";"                            \
               ::"r"(target), "l"(&map), "r"(barrier), "h"(Multicast::mask()), "r"(at.channel), "r"(at.image), \
                 "r"(at.position[0]), "r"(at.position[1 % AXES]), "r"(at.position[2 % AXES]),                  \
                 "h"(at.tap[0]), "h"(at.tap[1 % AXES]), "h"(at.tap[2 % AXES]) : "memory")
#define IM2COL(rank, positions, taps)                                            \
  if constexpr (Multicast::COUNT == 1) IM2COL_TO(rank, "", positions, taps, ""); \
  else IM2COL_TO(rank, ".multicast::cluster", positions, taps, ", %3");
  if constexpr (AXES == 1) { IM2COL("3d", "%6", "%9") }
  if constexpr (AXES == 2) { IM2COL("4d", "%6, %7", "%9, %10") }
  if constexpr (AXES == 3) { IM2COL("5d", "%6, %7, %8", "%9, %10, %11") }
}

INLINE void tma_store(const TensorMap& map, unsigned source, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];\n"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(source), "r"(x), "r"(y), "r"(z) : "memory");
}

// Stores a box of a tensor that is too large to stay in L2, so it should not push out anything else.
INLINE void tma_store_streaming(const TensorMap& map, unsigned source, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%2, %3, %4}], [%1], %5;\n"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(source), "r"(x), "r"(y), "r"(z), "l"(EVICT_FIRST) : "memory");
}

INLINE void tma_store(const TensorMap& map, unsigned source, int4 at) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];\n"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(source), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory");
}

// Waits until at most PENDING of this thread's stores are still reading shared memory.
template <int PENDING> INLINE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// TMA and wgmma read shared memory through the async proxy, which sees ordinary stores only after this fence.
INLINE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// wgmma reads its operands straight from shared memory, so fp16_alt has to round them there. SHARERS threads do the
// work, and then meet at the named barrier.
template <int BYTES, int SHARERS> INLINE void round_shared_to_bf16(unsigned address, int thread, int barrier) {
#pragma unroll 2
  for (int offset = 16 * thread; offset < BYTES; offset += 16 * SHARERS) {
    uint4& words = *(uint4*)__cvta_shared_to_generic(address + offset);
    words = {f16_pair_as_bf16(words.x), f16_pair_as_bf16(words.y), f16_pair_as_bf16(words.z), f16_pair_as_bf16(words.w)};
  }
  fence_proxy_async();
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(SHARERS) : "memory");
}

template <bool TRANSPOSES = false> INLINE void stmatrix(unsigned address, const unsigned (&packed)[4]) {
#define STMATRIX(modifier)                                                                    \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 [%0], {%1, %2, %3, %4};" \
               ::"r"(address), "r"(packed[0]), "r"(packed[1]), "r"(packed[2]), "r"(packed[3]) : "memory")
  if constexpr (TRANSPOSES) STMATRIX(".trans");
  else STMATRIX("");
}

// The swizzled offset of a byte in a tile whose rows are ROW_BYTES long, as TMA lays it out.
template <int ROW_BYTES> INLINE unsigned swizzle(unsigned offset) {
  static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128, "TMA has only these three swizzles");
  return offset ^ ((offset >> 3) & (ROW_BYTES - 16));
}

// The wgmma descriptor of an operand tile that has the 128-byte swizzle and 128 bytes of K. Groups of 8 rows lie 1024
// bytes apart. An MN-major tile is made of boxes 64 elements wide, which lie BOX_STRIDE bytes apart.
template <bool K_MAJOR, unsigned long long BOX_STRIDE = 8192> INLINE unsigned long long matrix_descriptor(unsigned address) {
  constexpr unsigned long long SWIZZLE_128 = 1ull << 62, ROW_GROUPS = (1024ull >> 4) << 32;
  constexpr unsigned long long BOXES = (K_MAJOR ? 1ull : BOX_STRIDE >> 4) << 16;
  return SWIZZLE_128 | ROW_GROUPS | BOXES | ((address & 0x3ffff) >> 4);
}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
