// An element's index decides its path. With SLOW a warp holds every kind, and without it only one.

template <int KINDS>
__device__ int element(bool is_mixed) {
    int t = threadIdx.x, each = blockDim.x / KINDS;
    return blockIdx.x * blockDim.x + (is_mixed ? t : t % each * KINDS + t / each);
}

__global__ void four_ways(unsigned *y, const unsigned *x, int turns) {
    int i = element<4>(SLOW);
    unsigned v = x[i];
    switch (i % 4) {
        case 0: for (int t = 0; t < turns; t++) v = v * v + 3; break;
        case 1: for (int t = 0; t < turns; t++) v = (v ^ v >> 3) + t; break;
        case 2: for (int t = 0; t < turns; t++) v = v * (v >> 5) + 1; break;
        default: for (int t = 0; t < turns; t++) v = (v << 2 ^ v) + 7;
    }
    y[i] = v;
}

__global__ void uneven_loop(unsigned *y, const unsigned *x, int turns) {
    int i = element<8>(SLOW);
    unsigned v = x[i];
    for (int t = 0; t < (i % 8 == 0 ? turns : 4); t++) v = (v ^ v >> 7) * 0x9E3779B1u;
    y[i] = v;
}

__device__ __noinline__ float swing(float v, int turns) {
    for (int t = 0; t < turns; t++) v = __sinf(v) + 0.25f;
    return v;
}

__global__ void odd_or_even(float *y, const float *x, int turns) {
    int i = element<2>(SLOW);
    float v = x[i];
    if (i % 2) v = swing(v, turns);
    else for (int t = 0; t < turns; t++) v = __expf(-v * v);
    y[i] = v;
}

// The branches are inside the loop, and short.
__global__ void short_branches(float *y, const float *x, int turns) {
    int i = element<4>(SLOW);
    float v = x[i];
    for (int t = 0; t < turns; t++) {
        if (i % 4 == 0) v = sqrtf(v * v + 1.5f);
        else if (i % 4 == 1) v = __cosf(v) * 0.5f;
        else if (i % 4 == 2) v = 1 / (v + 2);
        else v = __logf(v + 3);
    }
    y[i] = v;
}

// Lanes take turns to sum a run of values from memory.
__global__ void lanes_in_turn(float *y, const float *x, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll 1
    for (int turn = 0; turn < (SLOW ? 32 : 1); turn++) {
        if (!SLOW || threadIdx.x % 32 == turn)
            for (int t = 0; t < turns; t++) sum = sum * 0.5f + x[t];
        __syncwarp();
    }
    y[i] = sum;
}

// Two sides of a few instructions each, which the compiler predicates rather than branches round.
__global__ void predicated(unsigned *y, const unsigned *x, int turns) {
    int i = element<2>(SLOW);
    unsigned v = x[i];
    if (SLOW) {
        for (int t = 0; t < turns; t++) {
            asm volatile(
                "{ .reg .pred p; setp.eq.u32 p, %1, 0;"
                "@p mad.lo.u32 %0, %0, %0, 3; @p mad.lo.u32 %0, %0, %0, 5;"
                "@!p mad.lo.u32 %0, %0, %0, 7; @!p mad.lo.u32 %0, %0, %0, 9; }"
                : "+r"(v) : "r"(i % 2));
        }
    } else {
        for (int t = 0; t < turns; t++) v = v * v + 3 + i % 2 * 4, v = v * v + 5 + i % 2 * 4;
    }
    y[i] = v;
}
