// Convolution and its gradients by their definitions: one thread for each cell of the result.

template <class T>
__global__ void naive_forward(Index first_block, Index cells, T* result, const T* images,
                              const T* filters, const T* bias, Convolution g) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Axis h = g.height, w = g.width;
    const Place out(at, h.out, w.out);
    const Index filter = out.plane % (g.groups * g.filters);
    const T* plane = images + out.plane / g.filters * g.channels * h.size * w.size;
    const T* weight = filters + filter * g.channels * h.window * w.window;
    double total = bias ? bias[filter] : 0;
    for (Index channel = 0; channel < g.channels; channel++, plane += h.size * w.size) {
        for (Index r = 0; r < h.window; r++) {
            for (Index s = 0; s < w.window; s++) {
                // The padding is multiplied like any cell: infinity times it is NaN.
                const Index y = h.cell(out.row, r), x = w.cell(out.column, s);
                total += *weight++ * (h.holds(y) && w.holds(x) ? plane[y * w.size + x] : T(0));
            }
        }
    }
    result[at] = T(total);
}

// With `only_nan` it mends the result of `direct`, which multiplies weights by zeros beyond the
// gradient's border. Those products do not count, and only a NaN can have been changed by them.
template <class T>
__global__ void naive_backward_data(Index first_block, Index cells, T* result, const T* gradient,
                                    const T* filters, const T* bias, Convolution g,
                                    Index only_nan) {
    const Index at = thread_number(first_block);
    if (at >= cells || (only_nan && result[at] == result[at])) return;
    const Axis h = g.height, w = g.width;
    const Place in(at, h.size, w.size);
    const Index channel = in.plane % (g.groups * g.channels), taps = h.window * w.window;
    const Index first_filter = channel / g.channels * g.filters;
    const T* planes = gradient + in.plane / g.channels * g.filters * h.out * w.out;
    const T* weights = filters + (first_filter * g.channels + channel % g.channels) * taps;
    double total = bias ? bias[channel] : 0;
    for (Index r = 0; r < h.window; r++) {
        const Index p = h.output(in.row, r);
        for (Index s = 0; p >= 0 && s < w.window; s++) {
            const Index q = w.output(in.column, s);
            for (Index f = 0; q >= 0 && f < g.filters; f++) {
                total += weights[f * g.channels * taps + r * w.window + s] *
                         planes[(f * h.out + p) * w.out + q];
            }
        }
    }
    result[at] = T(total);
}

template <class T>
__global__ void naive_backward_filter(Index first_block, Index cells, T* result, const T* images,
                                      const T* gradient, Index count, Convolution g) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Axis h = g.height, w = g.width;
    const Place tap(at, h.window, w.window);
    const Index filter = tap.plane / g.channels;
    const Index channel = filter / g.filters * g.channels + tap.plane % g.channels;
    double total = 0;
    for (Index image = 0; image < count; image++) {
        const T* plane = images + (image * g.groups * g.channels + channel) * h.size * w.size;
        const T* incoming = gradient + (image * g.groups * g.filters + filter) * h.out * w.out;
        for (Index p = 0; p < h.out; p++) {
            for (Index q = 0; q < w.out; q++) {
                const Index y = h.cell(p, tap.row), x = w.cell(q, tap.column);
                total += *incoming++ * (h.holds(y) && w.holds(x) ? plane[y * w.size + x] : T(0));
            }
        }
    }
    result[at] = T(total);
}
