// Encoding, layers and sigmoid in one launch. X and `out` are pinned host memory, so the kernel does the transfers:
// each block prefetches its next tile while it computes the current one.

struct SharedMemory {
    real theta[THETA_SIZE], workspace[WORKSPACE_SIZE];
};
static_assert(sizeof(SharedMemory) <= SHARED_BYTES, "KernelPlan.shared_bytes is too small");

KERNEL __launch_bounds__(THREAD_COUNT) predict(
    const real* X, const real* encoding, const real* theta, real* out, int row_count, int probabilities) {
    SharedMemory& shared = *reinterpret_cast<SharedMemory*>(shared_memory);
    InputLoader loader;
    auto prefetch_tile = [&](int start) {
        loader.prefetch_tile(X, [&](int r) { return start + r < row_count ? start + r : -1; });
    };
    prefetch_tile(blockIdx.x * TILE_ROWS);
    copy<THETA_SIZE>(shared.theta, theta);
    clear<WORKSPACE_SIZE>(shared.workspace);
    for (int start = blockIdx.x * TILE_ROWS; start < row_count; start += gridDim.x * TILE_ROWS) {
        __syncthreads();  // the inputs overwrite memory that was cleared or read earlier
        loader.store_tile(shared.workspace);
        __syncthreads();  // the first layer reads the inputs
        prefetch_tile(start + gridDim.x * TILE_ROWS);
        InputLoader::encode_tile(shared.workspace, encoding);
        const real z = forward<LAYERS>(shared.theta, shared.workspace);
        const int row = start + threadIdx.x;
        if (threadIdx.x < TILE_ROWS && row < row_count) out[row] = compute_output(z, probabilities);
    }
}
