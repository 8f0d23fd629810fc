// Scalar formulas and structs shared by all kernels.
// `plan.build_source` defines `real` and the Adam constants before this file.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

typedef long long int64;

extern __shared__ __align__(16) unsigned char shared_memory[];

template <class T> INLINE constexpr T minimum(T a, T b) { return a < b ? a : b; }

// Propagates NaN, so that an overflow reaches the output.
INLINE real relu(real z) { return z < 0 ? real(0) : z; }

INLINE real relu_gradient(real h, real delta) { return h > 0 ? delta : real(0); }

INLINE real sigmoid(real z) {
    real e = exp(-fabs(z));
    return (z >= 0 ? real(1) : e) / (1 + e);
}

INLINE real cross_entropy(real z, real y) { return relu(z) - y * z + log1p(exp(-fabs(z))); }

// Returns the probability or the logit, or NaN if the logit is not finite.
INLINE real compute_output(real z, bool probability) { return (probability ? sigmoid(z) : z) + (z - z); }

// Implements `formulas.encode_piecewise` for input `u`. `table` is [6 x width]: the Python class's fields, in order.
struct PiecewiseLinearInput {
    int feature;
    real low, high, centre, slope, empty;

    INLINE PiecewiseLinearInput(const real* table, int width, int u)
        : feature(table[u]), low(table[width + u]), high(table[2 * width + u]), centre(table[3 * width + u]),
          slope(table[4 * width + u]), empty(table[5 * width + u]) {}
    INLINE real encode(const real* features) const {
        const real x = features[feature];
        return x != x ? empty : (fmin(fmax(x, low), high) - centre) * slope;
    }
};

// A row of `CudaEngine.members`. `y` and `weights` are offsets in `targets`, or -1; `rows` and `validation_rows` are
// offsets in `row_indices`.
struct MemberConfig {
    int64 y, weights, rows, validation_rows, row_count, validation_count, seed;
};

struct Example {
    real y, weight;

    INLINE void read(const MemberConfig& member, const real* targets, int row) {
        y = targets[member.y + row];
        weight = member.weights < 0 ? real(1) : targets[member.weights + row];
    }
    INLINE real compute_loss(real z) const { return weight * cross_entropy(z, y); }
    INLINE real compute_delta(real z, int batch_size) const { return weight * (sigmoid(z) - y) / real(batch_size); }
};

INLINE real penalty_gradient(real w, real l1, real l2) { return l2 * w + (w > 0 ? l1 : w < 0 ? -l1 : real(0)); }

// Kingma and Ba's Adam update. `step` counts from 1.
struct Adam {
    real rate, v_correction;

    INLINE Adam(real lr, int64 step) {
        rate = -lr / expm1(real(step) * real(LOG_BETA1));
        v_correction = -1 / expm1(real(step) * real(LOG_BETA2));
    }
    INLINE void apply(real& w, real gradient, real& m, real& v) const {
        m += real(1 - BETA1) * (gradient - m);
        v += real(1 - BETA2) * (gradient * gradient - v);
        w -= rate * m / (sqrt(v * v_correction) + real(EPSILON));
    }
};
