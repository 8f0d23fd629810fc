// One block of THREAD_COUNT threads passes a tile of TILE_ROWS examples through a network. One example is one row.
// `KernelPlan.source` defines the sizes, and LAYERS as a list of `Layer` types.

// W is [OUT x IN], its input H is [TILE_ROWS x IN] and its output's delta is [TILE_ROWS x OUT]. Widths are zero-padded
// to a multiple of 4. Row strides are odd multiples of 4, so that adjacent rows are in different memory banks.
template <int INDEX_, int IN_, int OUT_, int W_, int B_, int H_, int DELTA_> struct Layer {
    static constexpr int INDEX = INDEX_, IN = IN_, OUT = OUT_, IN_STRIDE = IN | 4, OUT_STRIDE = OUT | 4;
    static constexpr int W = W_, B = B_;          // offsets in `theta`
    static constexpr int H = H_, DELTA = DELTA_;  // offsets in `workspace`
};

// N consecutive values, aligned for a vector load or store.
template <int N> struct alignas(N * sizeof(real) < 16 ? N * sizeof(real) : 16) Vector {
    real lanes[N];
};

template <int N> INLINE Vector<N> load(const real* source) { return *reinterpret_cast<const Vector<N>*>(source); }
template <int N> INLINE void store(real* target, Vector<N> vector) { *reinterpret_cast<Vector<N>*>(target) = vector; }

template <int COUNT> INLINE void copy(real* target, const real* source) {
    constexpr int STRIDE = 4 * THREAD_COUNT, LOAD_COUNT = minimum((COUNT + STRIDE - 1) / STRIDE, 8);
    for (int start = 4 * threadIdx.x; start < COUNT; start += LOAD_COUNT * STRIDE) {
        Vector<4> vectors[LOAD_COUNT];  // all loads are issued before the first store waits for one
#pragma unroll
        for (int n = 0; n < LOAD_COUNT; n++) vectors[n] = load<4>(source + minimum(start + n * STRIDE, COUNT - 4));
#pragma unroll
        for (int n = 0; n < LOAD_COUNT; n++)
            if (start + n * STRIDE < COUNT) store(target + start + n * STRIDE, vectors[n]);
    }
}

template <int COUNT> INLINE void clear(real* target) {
    for (int k = threadIdx.x; k < COUNT; k += THREAD_COUNT) target[k] = 0;
}

// A matmul operand: LINES rows or columns of length K. `read` loads elements k to k + 3 of one tile's T lines.
template <int LINES_, int STRIDE> struct RowOperand {
    static constexpr int LINES = LINES_;
    static constexpr bool IS_CONTIGUOUS = false;
    const real* memory;

    template <int T> static INLINE int get_line(int tile, int u) { return tile + u * (LINES / T); }
    template <int T> INLINE void read(int tile, int k, real (&out)[T][4]) const {
#pragma unroll
        for (int u = 0; u < T; u++) {
            Vector<4> vector = load<4>(memory + get_line<T>(tile, u) * STRIDE + k);
#pragma unroll
            for (int q = 0; q < 4; q++) out[u][q] = vector.lanes[q];
        }
    }
};

template <int LINES_, int STRIDE> struct ColumnOperand {
    static constexpr int LINES = LINES_;
    static constexpr bool IS_CONTIGUOUS = true;
    const real* memory;

    template <int T> static INLINE int get_line(int tile, int u) { return tile * T + u; }
    template <int T> INLINE void read(int tile, int k, real (&out)[T][4]) const {
#pragma unroll
        for (int q = 0; q < 4; q++) {
            Vector<T> vector = load<T>(memory + (k + q) * STRIDE + tile * T);
#pragma unroll
            for (int u = 0; u < T; u++) out[u][q] = vector.lanes[u];
        }
    }
};

// Divides an M x N product among threads, in the largest tiles that keep half of the threads busy.
template <int M, int N, class B> struct Tiling {
    static constexpr int AREA = 2 * M * N / THREAD_COUNT;  // the largest HEIGHT x WIDTH that does so
    static constexpr int HEIGHT = AREA >= 16 ? 4 : AREA >= 4 ? 2 : 1, WIDTH = AREA >= 8 ? 4 : AREA >= 2 ? 2 : 1;
    static constexpr int COLUMNS = N / WIDTH, COUNT = M / HEIGHT * COLUMNS, LANES = B::IS_CONTIGUOUS ? WIDTH : 1;

    // Four adjacent threads take a 2 x 2 square of tiles. Each operand is then shared by two of them, and the hardware
    // serves a vector load in half as many cycles.
    static constexpr bool IS_SQUARED = COLUMNS % 2 == 0 && M / HEIGHT % 2 == 0;
    static INLINE int get_row(unsigned t) { return IS_SQUARED ? t / (2 * COLUMNS) * 2 + t / 2 % 2 : t / COLUMNS; }
    static INLINE int get_column(unsigned t) { return IS_SQUARED ? t % (2 * COLUMNS) / 4 * 2 + t % 2 : t % COLUMNS; }
};

// The type of `epilogue`'s sums. It is named because NVRTC treats a lambda with an `auto` parameter as host code.
template <class A, class B> using Sums = Vector<Tiling<A::LINES, B::LINES, B>::LANES>;

// Calls epilogue(i, j, sums) with the dot products of line i of `a` and consecutive lines of `b` from j. Tiles are
// assigned from FIRST_THREAD, so that small products with no barrier between them run on different warps.
template <int K, int FIRST_THREAD = 0, class A, class B, class F> INLINE void multiply(A a, B b, F epilogue) {
    typedef Tiling<A::LINES, B::LINES, B> T;
    for (int tile = (threadIdx.x + THREAD_COUNT - FIRST_THREAD % THREAD_COUNT) % THREAD_COUNT; tile < T::COUNT;
         tile += THREAD_COUNT) {
        const int tile_row = T::get_row(tile), tile_column = T::get_column(tile);
        Sums<A, B> sums[T::HEIGHT][T::WIDTH / T::LANES] = {};
#pragma unroll 4
        for (int k = 0; k < K; k += 4) {
            real left[T::HEIGHT][4], right[T::WIDTH][4];
            a.read(tile_row, k, left);
            b.read(tile_column, k, right);
#pragma unroll
            for (int q = 0; q < 4; q++)
#pragma unroll
                for (int u = 0; u < T::HEIGHT; u++)
#pragma unroll
                    for (int v = 0; v < T::WIDTH; v++)
                        sums[u][v / T::LANES].lanes[v % T::LANES] += left[u][q] * right[v][q];
        }
#pragma unroll
        for (int u = 0; u < T::HEIGHT; u++)
#pragma unroll
            for (int v = 0; v < T::WIDTH; v += T::LANES)
                epilogue(A::template get_line<T::HEIGHT>(tile_row, u), B::template get_line<T::WIDTH>(tile_column, v),
                         sums[u][v / T::LANES]);
    }
}

// Computes every layer's H from the first layer's, and returns row r's logit to thread r.
template <class L> INLINE real forward(const real* theta, real* workspace) {
    if (threadIdx.x >= TILE_ROWS) return 0;
    Vector<4> sums = {};
#pragma unroll 4
    for (int k = 0; k < L::IN; k += 4) {
        Vector<4> h = load<4>(workspace + L::H + threadIdx.x * L::IN_STRIDE + k), w = load<4>(theta + L::W + k);
#pragma unroll
        for (int q = 0; q < 4; q++) sums.lanes[q] += h.lanes[q] * w.lanes[q];
    }
    return (sums.lanes[0] + sums.lanes[1]) + (sums.lanes[2] + sums.lanes[3]) + theta[L::B];
}

template <class L, class Next, class... Rest> INLINE real forward(const real* theta, real* workspace) {
    multiply<L::IN>(RowOperand<TILE_ROWS, L::IN_STRIDE>{workspace + L::H},
                    RowOperand<L::OUT, L::IN_STRIDE>{theta + L::W}, [&](int row, int unit, Vector<1> z) {
        workspace[Next::H + row * Next::IN_STRIDE + unit] = relu(z.lanes[0] + theta[L::B + unit]);
    });
    __syncthreads();  // the next layer reads this one's output
    return forward<Next, Rest...>(theta, workspace);
}

// Prefetches a tile's features into registers, then stores them as the first layer's H, at the start of `workspace`.
struct InputLoader {
    static constexpr int LANES = FEATURE_COUNT % 4 ? 1 : 4, COLUMNS = FEATURE_COUNT / LANES;
    static constexpr int COUNT = TILE_ROWS * COLUMNS, LOAD_COUNT = (COUNT + THREAD_COUNT - 1) / THREAD_COUNT;
    static constexpr int STRIDE = (INPUT_COUNT + 3) / 4 * 4 | 4;
    Vector<LANES> registers[LOAD_COUNT];

    // `get_row(r)` returns the index in X of the tile's row r, or -1 for a row of zeros.
    template <class GetRow> INLINE void prefetch_tile(const real* X, GetRow get_row) {
#pragma unroll
        for (int n = 0; n < LOAD_COUNT; n++) {
            const int k = threadIdx.x + n * THREAD_COUNT, row = k < COUNT ? get_row(k / COLUMNS) : -1;
            registers[n] = Vector<LANES>{};
            if (row >= 0) registers[n] = load<LANES>(X + int64(row) * FEATURE_COUNT + k % COLUMNS * LANES);
        }
    }
    INLINE void store_tile(real* workspace) const {
#pragma unroll
        for (int n = 0; n < LOAD_COUNT; n++) {
            const int k = threadIdx.x + n * THREAD_COUNT;
            if (k < COUNT) store(workspace + k / COLUMNS * STRIDE + k % COLUMNS * LANES, registers[n]);
        }
    }
    // Encodes the stored features in place as the first layer's inputs.
    static INLINE void encode_tile(real* workspace, const real* table) {
        if (!HAS_ENCODING) return;
        encode_inputs<FEATURE_COUNT, INPUT_COUNT - FEATURE_COUNT>(workspace, table);
        __syncthreads();  // the later inputs read the features, which are overwritten next
        encode_inputs<0, FEATURE_COUNT>(workspace, table);
        __syncthreads();  // the first layer reads all inputs
    }
    // A thread encodes one input for ROWS rows, so that it loads the input's coefficients once.
    template <int FIRST, int WIDTH> static INLINE void encode_inputs(real* workspace, const real* table) {
        constexpr int ROWS = WIDTH * TILE_ROWS >= 16 * THREAD_COUNT ? minimum(TILE_ROWS, 16) : 4;
        constexpr int DIVISOR = WIDTH ? WIDTH : 1;
        for (int k = threadIdx.x; k < WIDTH * TILE_ROWS / ROWS; k += THREAD_COUNT) {
            const PiecewiseLinearInput input(table, INPUT_COUNT, FIRST + k % DIVISOR);
            real *rows = workspace + k / DIVISOR * ROWS * STRIDE, values[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; r++) values[r] = input.encode(rows + r * STRIDE);
#pragma unroll
            for (int r = 0; r < ROWS; r++) rows[r * STRIDE + FIRST + k % DIVISOR] = values[r];
        }
    }
};
