// Trains whole epochs in one launch, with BLOCK_COUNT thread blocks per network.
//
// A network's state arrays are its weights, then Adam's two moments if ADAM, then a gradient if MULTI_TILE (a batch
// spans several tiles). The first SHARED_ARRAYS of them are in shared memory, and the rest in global memory.
//
// Several blocks divide each tile's rows, and write a gradient each to global memory. Each block then sums and applies
// one slice of all the gradients, in a fixed order, so a run is reproducible.

constexpr int TILE_SPAN = BLOCK_COUNT * TILE_ROWS;

struct SharedMemory {
    real workspace[WORKSPACE_SIZE], state[SHARED_ARRAYS * THETA_SIZE + 4];
    double losses[TILE_ROWS];
    int rows[TILE_ROWS];
};
static_assert(sizeof(SharedMemory) <= SHARED_BYTES, "KernelPlan.shared_bytes is too small");

// Up to TILE_SPAN positions from `start`, within the batch [batch_start, batch_end).
struct Tile {
    int epoch, start, batch_start, batch_end;

    INLINE bool is_first() const { return !MULTI_TILE || start == batch_start; }
    INLINE bool is_last() const { return !MULTI_TILE || batch_end - start <= TILE_SPAN; }
    INLINE Tile get_next(int row_count, int batch_size) const {
        if (!is_last()) return {epoch, start + TILE_SPAN, batch_start, batch_end};
        const int next = batch_end < row_count ? batch_end : 0;
        return {next ? epoch : epoch + 1, next, next, next + minimum(batch_size, row_count - next)};
    }
};

struct Optimizer {
    real *theta, *m, *v, *gradient;
    real lr;
    Adam adam;
    bool is_first, is_last;

    // Accumulates one tile's gradient for N weights, and updates them after the batch's last tile. No other thread
    // accesses them before the next barrier.
    template <int N> INLINE void apply_gradient(int offset, Vector<N> g, real l1, real l2) const {
        if (!is_first) {
            const Vector<N> partial_sum = load<N>(gradient + offset);
#pragma unroll
            for (int q = 0; q < N; q++) g.lanes[q] += partial_sum.lanes[q];
        }
        if (!is_last || BLOCK_COUNT > 1) store(gradient + offset, g);
        else update_weights(offset, g, l1, l2);
    }
    template <int N> INLINE void update_weights(int offset, Vector<N> g, real l1, real l2) const {
        Vector<N> w = load<N>(theta + offset), new_m = {}, new_v = {};
        if (ADAM) new_m = load<N>(m + offset), new_v = load<N>(v + offset);
#pragma unroll
        for (int q = 0; q < N; q++) {
            if (l1 > 0 || l2 > 0) g.lanes[q] += penalty_gradient(w.lanes[q], l1, l2);
            if (ADAM) adam.apply(w.lanes[q], g.lanes[q], new_m.lanes[q], new_v.lanes[q]);
            else w.lanes[q] -= lr * g.lanes[q];
        }
        store(theta + offset, w);
        if (ADAM) store(m + offset, new_m), store(v + offset, new_v);
    }
};

// Computes every layer's delta from the output's, which thread r supplies for row r.
template <class L> INLINE void backward(const real*, real* workspace, real delta) {
    if (threadIdx.x < TILE_ROWS) workspace[L::DELTA + threadIdx.x * L::OUT_STRIDE] = delta;
    __syncthreads();  // all threads read the output's delta
}

template <class L, class Next, class... Rest> INLINE void backward(const real* theta, real* workspace, real delta) {
    backward<Next, Rest...>(theta, workspace, delta);
    typedef RowOperand<TILE_ROWS, Next::OUT_STRIDE> Deltas;
    typedef ColumnOperand<Next::IN, Next::IN_STRIDE> Weights;
    typedef Sums<Deltas, Weights> Chunk;
    multiply<Next::OUT>(Deltas{workspace + Next::DELTA}, Weights{theta + Next::W}, [&](int row, int unit, Chunk sums) {
        constexpr int N = sizeof(Chunk) / sizeof(real);
        const Chunk h = load<N>(workspace + Next::H + row * Next::IN_STRIDE + unit);
#pragma unroll
        for (int q = 0; q < N; q++) sums.lanes[q] = relu_gradient(h.lanes[q], sums.lanes[q]);
        store(workspace + L::DELTA + row * L::OUT_STRIDE + unit, sums);
    });
    __syncthreads();  // next, this delta is read and the weights that produced it are updated
}

// `rates` is the member's learning rate, then L1 for each layer, then L2 for each layer.
template <class L> INLINE void update_layer(const Optimizer& optimizer, const real* workspace, const real* rates) {
    const real l1 = rates[1 + L::INDEX], l2 = rates[1 + DEPTH + L::INDEX];
    typedef ColumnOperand<L::OUT, L::OUT_STRIDE> Deltas;
    typedef ColumnOperand<L::IN, L::IN_STRIDE> H;
    multiply<TILE_ROWS, 64 * L::INDEX>(Deltas{workspace + L::DELTA}, H{workspace + L::H},
                                       [&](int unit, int input, Sums<Deltas, H> g) {
        optimizer.apply_gradient(L::W + unit * L::IN_STRIDE + input, g, l1, l2);
    });
    for (int unit = (threadIdx.x + 32 * (L::INDEX + 1)) % THREAD_COUNT; unit < L::OUT; unit += THREAD_COUNT) {
        Vector<1> sum = {};
#pragma unroll 8
        for (int row = 0; row < TILE_ROWS; row++) sum.lanes[0] += workspace[L::DELTA + row * L::OUT_STRIDE + unit];
        optimizer.apply_gradient(L::B + unit, sum, 0, 0);
    }
}

template <class... L> INLINE void update_layers(const Optimizer& optimizer, const real* workspace, const real* rates) {
    (update_layer<L>(optimizer, workspace, rates), ...);
}

// A barrier among one network's blocks. It needs a cooperative launch, in which all blocks are resident at once.
struct NetworkBarrier {
    int *arrival_count, expected_count;

    INLINE void wait() {
        expected_count += BLOCK_COUNT;
        __syncthreads();  // thread 0 releases every thread's writes
        if (threadIdx.x == 0) {
            __nv_atomic_fetch_add(arrival_count, 1, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
            while (__nv_atomic_load_n(arrival_count, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE) < expected_count) {}
        }
        __syncthreads();  // every thread reads what thread 0 acquired
    }
};

// Sums slice `rank` of `gradients` [BLOCK_COUNT x THETA_SIZE], and updates that slice of the weights.
template <class... L>
INLINE void apply_summed_gradients(const Optimizer& optimizer, const real* gradients, int rank, const real* rates) {
    constexpr int SLICE = (THETA_SIZE / 4 + BLOCK_COUNT - 1) / BLOCK_COUNT * 4, N = SLICE > THREAD_COUNT ? 4 : 1;
    const int end = minimum((rank + 1) * SLICE, THETA_SIZE);
    for (int offset = rank * SLICE + N * threadIdx.x; offset < end; offset += N * THREAD_COUNT) {
        Vector<N> g = {};
#pragma unroll
        for (int block = 0; block < BLOCK_COUNT; block++) {
            const Vector<N> term = load<N>(gradients + block * THETA_SIZE + offset);
#pragma unroll
            for (int q = 0; q < N; q++) g.lanes[q] += term.lanes[q];
        }
        const real l1 = ((offset >= L::W && offset < L::B ? rates[1 + L::INDEX] : 0) + ...);
        const real l2 = ((offset >= L::W && offset < L::B ? rates[1 + DEPTH + L::INDEX] : 0) + ...);
        optimizer.update_weights(offset, g, l1, l2);
    }
}

// Network n of the launch is member active_members[n]. Its blocks process `span` positions from `first_position` in each
// epoch, and write their loss sums to `losses` [blocks x epoch_count]. If `training`, the rows come from `orders`
// [networks x epoch_count x span]. Otherwise they are the member's validation rows, and only `losses` is written.
// `arrival_counts` [networks x BARRIER_STRIDE] and the padding in `all_gradients` must be zero.
KERNEL __launch_bounds__(THREAD_COUNT) train(
    const real* X, const real* encoding, const real* targets, const int* row_indices, const MemberConfig* members,
    const real* all_rates, const int* active_members, const int* orders, real* all_theta, real* all_m, real* all_v,
    real* all_gradients, int* arrival_counts, double* losses, int training, int first_epoch, int epoch_count,
    int first_position, int span, int batch_size) {
    SharedMemory& shared = *reinterpret_cast<SharedMemory*>(shared_memory);
    const int thread = threadIdx.x, network = blockIdx.x / BLOCK_COUNT, rank = blockIdx.x % BLOCK_COUNT;
    const int64 index = active_members[network], output_offset = int64(blockIdx.x) * epoch_count;
    const MemberConfig member = members[index];
    const int count = minimum<int64>((training ? member.row_count : member.validation_count) - first_position, span);
    if (count <= 0) {
        for (int epoch = thread; epoch < epoch_count; epoch += THREAD_COUNT) losses[output_offset + epoch] = 0;
        return;
    }
    const int* order = training ? orders + int64(network) * epoch_count * span
                                : row_indices + member.validation_rows + first_position;
    const int64 batch_count = (member.row_count + batch_size - 1) / batch_size;
    real rates[1 + 2 * DEPTH];
#pragma unroll
    for (int k = 0; k < 1 + 2 * DEPTH; k++) rates[k] = all_rates[index * (1 + 2 * DEPTH) + k];

    auto get_array = [&](int k, real* global_array) {
        return k < SHARED_ARRAYS ? shared.state + k * THETA_SIZE : global_array + index * THETA_SIZE;
    };
    real *m = ADAM ? get_array(1, all_m) : nullptr, *v = ADAM ? get_array(2, all_v) : nullptr;
    real *theta = get_array(0, all_theta), *global_theta = all_theta + index * THETA_SIZE;
    real* gradient = BLOCK_COUNT > 1 ? all_gradients + int64(blockIdx.x) * THETA_SIZE
                     : MULTI_TILE    ? get_array(ADAM ? 3 : 1, all_gradients)
                                     : nullptr;
    NetworkBarrier barrier = {arrival_counts + network * BARRIER_STRIDE, 0};
    if (SHARED_ARRAYS > 0) copy<THETA_SIZE>(theta, global_theta);
    if (ADAM && SHARED_ARRAYS > 1 && training)
        copy<THETA_SIZE>(m, all_m + index * THETA_SIZE), copy<THETA_SIZE>(v, all_v + index * THETA_SIZE);
    clear<WORKSPACE_SIZE>(shared.workspace);

    // To hide memory latency, each iteration computes one tile, prefetches the next tile's examples, and loads the row
    // indices of the tile after that. The first iteration only prefetches.
    auto get_row = [&](Tile tile) {
        const int position = tile.start + rank * TILE_ROWS + thread;
        const bool has_row = tile.epoch < epoch_count && thread < TILE_ROWS && position < tile.batch_end;
        return has_row ? order[int64(tile.epoch) * span + position] : -1;
    };
    Tile current = {-1, 0, 0, 0}, next = {0, 0, 0, minimum(batch_size, count)};
    InputLoader loader = {};
    Example next_example = {};
    int row = get_row(next);
    int64 step = 0;
    double loss = 0;
    __syncthreads();  // the inputs overwrite the cleared workspace
    while (current.epoch < epoch_count) {
        const Example example = next_example;
        const Tile after_next = next.get_next(count, batch_size);
        const bool has_tile = current.epoch >= 0, ends_epoch = has_tile && next.epoch != current.epoch;
        loader.store_tile(shared.workspace);
        if (thread < TILE_ROWS) shared.rows[thread] = row;
        __syncthreads();  // all threads read the inputs and the row indices
        loader.prefetch_tile(X, [&](int r) { return shared.rows[r]; });
        if (row >= 0) next_example.read(member, targets, row);
        row = get_row(after_next);
        if (has_tile) {
            const bool has_row = thread < minimum(TILE_ROWS, current.batch_end - current.start - rank * TILE_ROWS);
            InputLoader::encode_tile(shared.workspace, encoding);
            const real z = forward<LAYERS>(theta, shared.workspace);
            if (has_row) loss += example.compute_loss(z);
            if (ends_epoch && thread < TILE_ROWS) shared.losses[thread] = loss, loss = 0;
            if (training) {
                if (current.start == 0)
                    step = (first_epoch + current.epoch) * batch_count + first_position / batch_size;
                step += current.is_first();
                backward<LAYERS>(theta, shared.workspace,
                                 has_row ? example.compute_delta(z, current.batch_end - current.batch_start) : real(0));
                const Optimizer optimizer = {BLOCK_COUNT > 1 ? global_theta : theta, m, v, gradient, rates[0],
                                             Adam(rates[0], step), current.is_first(), current.is_last()};
                update_layers<LAYERS>(optimizer, shared.workspace, rates);
                if (BLOCK_COUNT > 1 && current.is_last()) {
                    barrier.wait();  // every block's gradient is complete
                    apply_summed_gradients<LAYERS>(optimizer, gradient - rank * THETA_SIZE, rank, rates);
                    barrier.wait();  // every slice of the weights is updated
                    if (SHARED_ARRAYS > 0) copy<THETA_SIZE>(theta, global_theta);
                }
            }
        }
        __syncthreads();  // the next tile reads the new weights, and overwrites this one
        if (ends_epoch && thread == 0) {
            double total = 0;
            for (int r = 0; r < TILE_ROWS; r++) total += shared.losses[r];
            losses[output_offset + current.epoch] = total;
        }
        current = next, next = after_next;
    }
    if (SHARED_ARRAYS > 0 && BLOCK_COUNT == 1 && training) copy<THETA_SIZE>(global_theta, theta);
    if (ADAM && SHARED_ARRAYS > 1 && training)
        copy<THETA_SIZE>(all_m + index * THETA_SIZE, m), copy<THETA_SIZE>(all_v + index * THETA_SIZE, v);
}
