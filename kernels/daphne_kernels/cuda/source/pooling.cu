// Pooling and its gradients: one thread for each cell of the result.

struct Span {
    Index first, end;
};

__device__ inline Index reach(const Axis& axis) { return (axis.window - 1) * axis.dilation + 1; }

// The part of an output's window that is off the padding.
__device__ inline Span cells_under(const Axis& axis, Index output) {
    const Index start = axis.cell(output, 0);
    return {start >= 0 ? start : axis.dilation - 1 - (-start - 1) % axis.dilation,
            smaller(start + reach(axis), axis.size)};
}

// The outputs whose windows reach over a cell.
__device__ inline Span outputs_over(const Axis& axis, Index cell) {
    const Index padded = cell + axis.padding;
    return {padded < reach(axis) ? 0 : (padded - reach(axis)) / axis.stride + 1,
            smaller(padded / axis.stride + 1, axis.out)};
}

// Whether a cell that an output's window reaches over lies between two of its taps.
__device__ inline bool skips(const Axis& axis, Index output, Index cell) {
    return axis.dilation != 1 && (cell - axis.cell(output, 0)) % axis.dilation != 0;
}

template <class Visit>
__device__ void each_input(Index output, const Axis& h, const Axis& w, Visit visit) {
    const Place out(output, h.out, w.out);
    const Span rows = cells_under(h, out.row), columns = cells_under(w, out.column);
    for (Index y = rows.first; y < rows.end; y += h.dilation) {
        for (Index x = columns.first; x < columns.end; x += w.dilation) {
            visit((out.plane * h.size + y) * w.size + x);
        }
    }
}

template <class Visit>
__device__ void each_output(Index input, const Axis& h, const Axis& w, Visit visit) {
    const Place in(input, h.size, w.size);
    const Span rows = outputs_over(h, in.row), columns = outputs_over(w, in.column);
    for (Index y = rows.first; y < rows.end; y++) {
        if (skips(h, y, in.row)) continue;
        for (Index x = columns.first; x < columns.end; x++) {
            if (!skips(w, x, in.column)) visit((in.plane * h.out + y) * w.out + x);
        }
    }
}

template <class T> struct Winner {
    Index at;
    T value;
};

// A window's first NaN, or else its first largest cell; -1 and -inf if it holds only padding.
template <class T>
__device__ Winner<T> winner(const T* images, Index output, const Axis& h, const Axis& w) {
    Winner<T> best = {-1, T(__longlong_as_double(Index(0xfff0000000000000ull)))};
    each_input(output, h, w, [&](Index at) {
        const T value = images[at];
        if (best.at < 0 || (best.value == best.value && !(value <= best.value))) best = {at, value};
    });
    return best;
}

template <class T>
__global__ void max_pool(Index first_block, Index cells, T* result, const T* images, Axis h,
                         Axis w) {
    const Index at = thread_number(first_block);
    if (at < cells) result[at] = winner(images, at, h, w).value;
}

template <class T>
__global__ void max_pool_winners(Index first_block, Index cells, Index* winners, const T* images,
                                 Axis h, Axis w) {
    const Index at = thread_number(first_block);
    if (at < cells) winners[at] = winner(images, at, h, w).at;
}

template <class T>
__global__ void max_pool_select(Index first_block, Index cells, T* result, const T* images,
                                const T* values, Axis h, Axis w) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Index found = winner(images, at, h, w).at;
    result[at] = found < 0 ? T(0) : values[found];
}

template <class T>
__global__ void max_pool_backward(Index first_block, Index cells, T* result, const T* gradient,
                                  const Index* winners, Axis h, Axis w) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    double total = 0;
    each_output(at, h, w, [&](Index output) {
        if (winners[output] == at) total += gradient[output];
    });
    result[at] = T(total);
}

template <class T>
__global__ void avg_pool(Index first_block, Index cells, T* result, const T* images, Axis h,
                         Axis w) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    double total = 0;
    each_input(at, h, w, [&](Index input) { total += images[input]; });
    result[at] = T(total / (double(h.window) * double(w.window)));
}

template <class T>
__global__ void avg_pool_backward(Index first_block, Index cells, T* result, const T* gradient,
                                  Axis h, Axis w) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    double total = 0;
    each_output(at, h, w, [&](Index output) { total += gradient[output]; });
    result[at] = T(total / (double(h.window) * double(w.window)));
}
