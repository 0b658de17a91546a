// Batch normalization and softmax. Sums are kept in f64.

// `parts` blocks share each channel's sum; a later kernel adds their shares in order.
struct Batch {
    Index images, channels, area, parts;

    __device__ Index channel(Index at) const { return at / area % channels; }

    // Calls `visit` with this thread's cells of the block's part.
    template <class Visit> __device__ void each_cell(Index block, Visit visit) const {
        const Index own = block / parts;
        for (Index at = block % parts * BLOCK + threadIdx.x; at < images * area;
             at += parts * BLOCK) {
            visit(at + (at / area * (channels - 1) + own) * area);
        }
    }

    __device__ double total(const double* shares, Index channel) const {
        double sum = 0;
        for (Index part = 0; part < parts; part++) sum += shares[channel * parts + part];
        return sum;
    }

    __device__ double average(double total) const { return total / double(images * area); }
};

// Shares of the sum of the cells or, given their mean, of their squared deviations.
template <class T>
__global__ void moment_shares(Index first_block, double* shares, const T* images, const T* mean,
                              Batch batch) {
    const Index block = first_block + blockIdx.x;
    const T center = mean ? mean[block / batch.parts] : T(0);
    double sum = 0;
    batch.each_cell(block, [&](Index at) {
        const double deviation = images[at] - center;
        sum += mean ? deviation * deviation : deviation;
    });
    sum = summed(sum);
    if (threadIdx.x == 0) shares[block] = sum;
}

template <class T>
__global__ void batch_mean(Index first_block, Index channels, T* mean, T* new_mean,
                           const T* old_mean, const double* shares, double momentum, Batch batch) {
    const Index at = thread_number(first_block);
    if (at >= channels) return;
    mean[at] = T(batch.average(batch.total(shares, at)));
    new_mean[at] = T((1 - momentum) * old_mean[at] + momentum * mean[at]);
}

template <class T>
__global__ void batch_variance(Index first_block, Index channels, T* scale, T* inverse_deviation,
                               T* new_variance, const T* old_variance, const T* gamma,
                               const double* shares, double eps, double momentum, double weight,
                               Batch batch) {
    const Index at = thread_number(first_block);
    if (at >= channels) return;
    const double variance = batch.average(batch.total(shares, at));
    scale[at] = T(gamma[at] / sqrt(variance + eps));
    inverse_deviation[at] = T(1 / sqrt(variance + eps));
    new_variance[at] = T((1 - momentum) * old_variance[at] + weight * variance);
}

template <class T>
__global__ void running_scale(Index first_block, Index channels, T* scale, const T* gamma,
                              const T* variance, double eps) {
    const Index at = thread_number(first_block);
    if (at < channels) scale[at] = T(gamma[at] / sqrt(variance[at] + eps));
}

template <class T>
__global__ void normalize(Index first_block, Index cells, T* result, const T* images, const T* mean,
                          const T* scale, const T* beta, Batch batch) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Index channel = batch.channel(at);
    result[at] = (images[at] - mean[channel]) * scale[channel] + beta[channel];
}

template <class T>
__global__ void gradient_shares(Index first_block, double* gamma_shares, double* beta_shares,
                                const T* images, const T* gradient, const T* mean,
                                const T* inverse_deviation, Batch batch) {
    const Index block = first_block + blockIdx.x;
    const T center = mean[block / batch.parts], scale = inverse_deviation[block / batch.parts];
    double of_gamma = 0, of_beta = 0;
    batch.each_cell(block, [&](Index at) {
        of_gamma += gradient[at] * ((images[at] - center) * scale);
        of_beta += gradient[at];
    });
    of_gamma = summed(of_gamma), of_beta = summed(of_beta);
    if (threadIdx.x == 0) gamma_shares[block] = of_gamma, beta_shares[block] = of_beta;
}

template <class T>
__global__ void channel_totals(Index first_block, Index channels, T* totals, T* averages,
                               const double* shares, Batch batch) {
    const Index at = thread_number(first_block);
    if (at >= channels) return;
    const double total = batch.total(shares, at);
    totals[at] = T(total), averages[at] = T(batch.average(total));
}

// `of_gamma` and `of_beta` are those gradients divided by the number of cells in a channel.
template <class T>
__global__ void normalize_backward(Index first_block, Index cells, T* result, const T* images,
                                   const T* gradient, const T* mean, const T* inverse_deviation,
                                   const T* gamma, const T* of_gamma, const T* of_beta,
                                   Batch batch) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Index c = batch.channel(at);
    const T normalized = (images[at] - mean[c]) * inverse_deviation[c];
    const T centered = gradient[at] - of_beta[c] - normalized * of_gamma[c];
    result[at] = centered * (gamma[c] * inverse_deviation[c]);
}

// `lanes` threads, a power of two, share a row. A NaN spreads over its row through the sum.
template <class T>
__global__ void softmax(Index first_block, Index threads, T* result, const T* scores, Index columns,
                        Index lanes) {
    const Index at = thread_number(first_block), row = at / lanes;
    // Threads beyond the last row have no cells, but must still reach the barriers.
    const bool idle = at >= threads;
    const Index first = row * columns + at % lanes, end = idle ? 0 : (row + 1) * columns;
    T top = idle ? T(0) : scores[row * columns];
    for (Index cell = first; cell < end; cell += lanes) top = larger(top, scores[cell]);
    top = combined(top, int(lanes), [](T a, T b) { return larger(a, b); });
    double sum = 0;
    for (Index cell = first; cell < end; cell += lanes) sum += exp(scores[cell] - top);
    const T total = T(summed(sum, int(lanes)));
    for (Index cell = first; cell < end; cell += lanes) {
        result[cell] = exp(scores[cell] - top) / total;
    }
}
