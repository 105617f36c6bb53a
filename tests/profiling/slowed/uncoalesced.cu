// With SLOW, neighbouring threads touch addresses that lie far apart.

__global__ void scale_matrix(float *y, const float *x, int side) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int at = SLOW ? i % side * side + i / side : i;
    y[at] = 2 * x[at];
}

// Rows of 64 values. A warp takes 32 rows: one for each lane, or each in turn.
__global__ void row_sums(float *y, const float *x) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    float mine = 0;
#if SLOW
    for (int c = 0; c < 64; c++) mine += x[row * 64 + c];
#else
    for (int r = 0; r < 32; r++) {
        const float *values = x + (row - lane + r) * 64;
        float sum = values[lane] + values[lane + 32];
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (lane == r) mine = sum;
    }
#endif
    y[row] = mine;
}

__global__ void plain_matmul(float *c, const float *a, const float *b, int side) {
    int fast = blockIdx.x * 32 + threadIdx.x, slow = blockIdx.y * 8 + threadIdx.y;
    int row = SLOW ? fast : slow, column = SLOW ? slow : fast;
    float sum = 0;
    for (int k = 0; k < side; k++) sum += a[row * side + k] * b[k * side + column];
    c[row * side + column] = sum;
}

// Each thread sums 16 values: a chunk of its own, or one from each of 16 stripes.
__global__ void chunk_sums(float *y, const float *x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    float sum = 0;
    for (int j = 0; j < 16; j++) sum += x[SLOW ? i * 16 + j : j * threads + i];
    y[i] = sum;
}

__global__ void gather(float *y, const float *x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[SLOW ? i * 8 : i];
}

// Records of eight floats, each field of which is scaled: stored record by record, or field by field.
__global__ void scale_records(float *y, const float *x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, records = gridDim.x * blockDim.x;
    for (int field = 0; field < 8; field++) {
        int at = SLOW ? i * 8 + field : field * records + i;
        y[at] = x[at] * (field + 1);
    }
}
