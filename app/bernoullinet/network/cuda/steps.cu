// Kernels for networks of any shape: row shuffling, and the elementwise steps between cuBLAS calls.

#define FOR_EACH(k, count) \
    for (int64 k = int64(blockIdx.x) * blockDim.x + threadIdx.x; k < (count); k += int64(gridDim.x) * blockDim.x)

// These two functions and `shuffle_rows` must produce the same permutation as shuffle.py.
INLINE unsigned hash_uint32(unsigned x) {
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    return x ^ x >> 16;
}

INLINE unsigned permute_index(unsigned index, unsigned key, unsigned radix) {
    unsigned left = index / radix, right = index % radix;
    for (unsigned round_index = 0; round_index < FEISTEL_ROUNDS; round_index++) {
        const unsigned half_sum = left + ((hash_uint32(key + right + (round_index << 16)) >> 16) * radix >> 16);
        left = right, right = half_sum >= radix ? half_sum - radix : half_sum;
    }
    return left * radix + right;
}

// Fills `orders` [members x epoch_count x span] with the `span` rows from `first_position` of each epoch, up to a
// member's row count. A member with no seed copies `unseeded_orders` [epoch_count x span].
KERNEL shuffle_rows(const int* row_indices, const MemberConfig* members, const int* active_members,
                    const int* unseeded_orders, int* orders, int count, int first_epoch, int epoch_count,
                    int first_position, int span) {
    FOR_EACH(k, count) {
        const unsigned order = unsigned(k) / span, epoch = order % epoch_count, position = unsigned(k) % span;
        const MemberConfig& member = members[active_members[order / epoch_count]];
        const unsigned row_count = member.row_count;
        unsigned index = first_position + position;
        if (index >= row_count) continue;
        if (member.seed < 0) {
            orders[k] = unseeded_orders[epoch * span + position];
            continue;
        }
        unsigned radix = sqrt(float(row_count));
        while (radix * radix < row_count) radix++;
        const unsigned key = hash_uint32(hash_uint32(member.seed) + first_epoch + epoch);
        do index = permute_index(index, key, radix);
        while (index >= row_count);
        orders[k] = row_indices[member.rows + index];
    }
}

KERNEL copy_members(real* target, const real* source, const int* member_indices, int count, int64 size) {
    FOR_EACH(k, count * size) {
        const int64 offset = member_indices[k / size] * size + k % size;
        target[offset] = source[offset];
    }
}

KERNEL average_members(real* average, const real* theta, const int* member_indices, int count, int64 size, real rate) {
    FOR_EACH(k, count * size) {
        const int64 offset = member_indices[k / size] * size + k % size;
        average[offset] += rate * (theta[offset] - average[offset]);
    }
}

// The batch position and step count that a replayed graph reads. `compute_loss` advances them.
struct Cursor {
    int64 position, step;
};

// Fills H [count x width] from rows of X [N x feature_count]. `encoding` is read only if `has_encoding`.
KERNEL gather_batch(const real* X, const real* encoding, const int* order, const Cursor* cursor, real* H,
                    int* rows, int count, int width, int feature_count, int has_encoding) {
    FOR_EACH(k, count * width) {
        const int r = int(k) / width, column = int(k) % width, row = order[cursor->position + r];
        const real* source = X + int64(row) * feature_count;
        H[k] = has_encoding ? PiecewiseLinearInput(encoding, width, column).encode(source) : source[column];
        if (column == 0) rows[r] = row;
    }
}

KERNEL encode_inputs(const real* X, const real* encoding, real* H, int count, int width, int feature_count) {
    FOR_EACH(k, count * width)
        H[k] = PiecewiseLinearInput(encoding, width, int(k) % width).encode(X + k / width * feature_count);
}

KERNEL apply_bias_relu(real* Z, const real* b, int count, int width) {
    FOR_EACH(k, count * width) Z[k] = relu(Z[k] + b[int(k) % width]);
}

// Adds each example's loss to `losses`, and replaces z, the logit without its bias, with the output's delta.
KERNEL compute_loss(real* z, const real* b, const int* rows, const real* targets, const MemberConfig* member,
                    Cursor* cursor, double* losses, int count, int batch_size, int starts_batch) {
    FOR_EACH(r, count) {
        Example example;
        example.read(*member, targets, rows[r]);
        const real logit = z[r] + *b;
        losses[r] += example.compute_loss(logit);
        z[r] = example.compute_delta(logit, batch_size);
        if (r == 0) cursor->position += count, cursor->step += starts_batch;
    }
}

KERNEL apply_relu_gradient(real* delta, const real* H, int count) {
    FOR_EACH(k, count) delta[k] = relu_gradient(H[k], delta[k]);
}

// Applies the penalties and the optimizer step to all layers. `end_offsets` holds the end of each layer's weights,
// then of its biases. `rates` is the learning rate, then L1 for each layer, then L2 for each layer.
KERNEL update_weights(real* theta, const real* gradient, real* m, real* v, const real* rates, const int64* end_offsets,
                      const Cursor* cursor, int depth, int uses_adam) {
    const Adam adam(rates[0], cursor->step);
    int segment = 0;
    FOR_EACH(k, end_offsets[2 * depth - 1]) {
        while (k >= end_offsets[segment]) segment++;
        real g = gradient[k];
        if (segment % 2 == 0) g += penalty_gradient(theta[k], rates[1 + segment / 2], rates[1 + depth + segment / 2]);
        if (uses_adam) adam.apply(theta[k], g, m[k], v[k]);
        else theta[k] -= rates[0] * g;
    }
}

// Sums `losses` into `total` and zeroes them. Must be launched with one block.
KERNEL sum_losses(double* losses, double* total, int count) {
    double *partial_sums = reinterpret_cast<double*>(shared_memory), sum = 0;
    FOR_EACH(r, count) sum += losses[r], losses[r] = 0;
    partial_sums[threadIdx.x] = sum;
    __syncthreads();  // thread 0 reads all partial sums
    if (threadIdx.x > 0) return;
    for (unsigned k = 1; k < blockDim.x; k++) sum += partial_sums[k];
    *total = sum;
}

KERNEL write_outputs(const real* z, const real* b, real* out, int count, int probabilities) {
    FOR_EACH(r, count) out[r] = compute_output(z[r] + *b, probabilities);
}
