// Moves between images and the matrices that cuBLAS multiplies. The output pixels of the whole
// batch are numbered in one run, and a matrix has a column for each of `pixels` from `first` on.

// What each tap sees: a row for each channel and tap. A thread copies one window of one channel.
template <class T>
__global__ void unroll(Index first_block, Index threads, T* columns, const T* images, Index first,
                       Index pixels, Convolution g) {
    const Index at = thread_number(first_block);
    if (at >= threads) return;
    const Axis h = g.height, w = g.width;
    const Index channel = at / pixels, column = at - channel * pixels;
    const Place out(first + column, h.out, w.out);
    const T* plane = images + (out.plane * g.groups * g.channels + channel) * h.size * w.size;
    T* target = columns + channel * h.window * w.window * pixels + column;
    for (Index r = 0; r < h.window; r++) {
        for (Index s = 0; s < w.window; s++, target += pixels) {
            const Index y = h.cell(out.row, r), x = w.cell(out.column, s);
            *target = h.holds(y) && w.holds(x) ? plane[y * w.size + x] : T(0);
        }
    }
}

// The transpose of `unroll`. Each cell of the images that these pixels belong to collects its own
// terms, so that no two threads add to one cell.
template <class T>
__global__ void fold(Index first_block, Index threads, T* images, const T* columns, const T* bias,
                     Index first, Index pixels, Convolution g) {
    if (thread_number(first_block) >= threads) return;
    const Axis h = g.height, w = g.width;
    const Index channels = g.groups * g.channels, area = h.out * w.out;
    const Index at = first / area * channels * h.size * w.size + thread_number(first_block);
    const Place in(at, h.size, w.size);
    const Index channel = in.plane % channels, start = in.plane / channels * area - first;
    double total = start < 0 ? images[at] : bias ? bias[channel] : 0;
    for (Index r = 0; r < h.window; r++) {
        const Index p = h.output(in.row, r);
        for (Index s = 0; p >= 0 && s < w.window; s++) {
            const Index q = w.output(in.column, s), column = start + p * w.out + q;
            if (q >= 0 && column >= 0 && column < pixels) {
                total += columns[((channel * h.window + r) * w.window + s) * pixels + column];
            }
        }
    }
    images[at] = T(total);
}

// Where the outputs keep what a matrix with a row for each filter has at `at`.
__device__ inline Index output_cell(Index at, Index first, Index pixels, const Convolution& g) {
    const Index area = g.height.out * g.width.out, pixel = first + at % pixels;
    return (pixel / area * g.groups * g.filters + at / pixels) * area + pixel % area;
}

template <class T>
__global__ void rows_to_outputs(Index first_block, Index cells, T* outputs, const T* rows,
                                const T* bias, Index first, Index pixels, Convolution g) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    outputs[output_cell(at, first, pixels, g)] = rows[at] + (bias ? bias[at / pixels] : T(0));
}

template <class T>
__global__ void outputs_to_rows(Index first_block, Index cells, T* rows, const T* outputs,
                                Index first, Index pixels, Convolution g) {
    const Index at = thread_number(first_block);
    if (at < cells) rows[at] = outputs[output_cell(at, first, pixels, g)];
}
