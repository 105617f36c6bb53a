// With SLOW, a thread's values do not stay in registers.

// The launch bound leaves 32 registers for 48 live values.
__global__ void __launch_bounds__(256, SLOW ? 8 : 2) many_states(unsigned *y, const unsigned *x, int turns) {
    int i = blockIdx.x * 256 + threadIdx.x;
    unsigned state[48], sum = 0;
#pragma unroll
    for (int j = 0; j < 48; j++) state[j] = x[i] + j;
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int j = 0; j < 48; j++) state[j] = state[j] * 5 + state[(j + 7) % 48];
    }
#pragma unroll
    for (int j = 0; j < 48; j++) sum ^= state[j];
    y[i] = sum;
}

// A loop that is not unrolled indexes the array at run time, which registers cannot do.
__global__ void rolled_array(unsigned *y, const unsigned *x, int turns) {
    constexpr int unrolled = SLOW ? 1 : 24;
    int i = blockIdx.x * 256 + threadIdx.x;
    unsigned state[24], carry = x[i];
#pragma unroll unrolled
    for (int j = 0; j < 24; j++) state[j] = carry + j;
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll unrolled
        for (int j = 0; j < 24; j++) carry = state[j] = state[j] * 3 + carry;
    }
    y[i] = carry;
}

// An 8 by 8 tile of accumulators, under a bound that leaves 64 registers in all.
__global__ void __launch_bounds__(256, SLOW ? 4 : 1) outer_products(float *y, const float *x, int turns) {
    int i = blockIdx.x * 256 + threadIdx.x, threads = gridDim.x * 256;
    float sums[8][8] = {};
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        float a[8], b[8];
#pragma unroll
        for (int j = 0; j < 8; j++) a[j] = x[turn * 8 + j], b[j] = x[(turn + j) * 256 + threadIdx.x];
#pragma unroll
        for (int j = 0; j < 64; j++) sums[j / 8][j % 8] += a[j / 8] * b[j % 8];
    }
#pragma unroll
    for (int j = 0; j < 64; j++) y[j * threads + i] = sums[j / 8][j % 8];
}

// A table that each thread indexes by its data. The twin works each entry out instead.
__global__ void private_table(unsigned *y, const unsigned *x, int turns) {
    int i = blockIdx.x * 256 + threadIdx.x;
    unsigned seed = x[i], value = seed, table[128];
    for (int j = 0; SLOW && j < 128; j++) table[j] = seed * j + 1;
    for (int turn = 0; turn < turns; turn++) {
        unsigned j = value >> 9 & 127;
        value = value * 5 + (SLOW ? table[j] : seed * j + 1);
    }
    y[i] = value;
}
