// The kernels of `direct` for groups with too few rows to fill a tile, depthwise ones above all.
// They take the arguments of the tiled kernels, and leave the reuse of cells to the L1 cache.

constexpr int BAND = 8, WINDOW = 9;

// A thread computes BAND pixels, one below the other. The sum is never split.
template <class T>
__global__ void thin_outputs(Index first_block, T* __restrict__ result, Index, Gather g,
                             const Tap* __restrict__ table, const T* __restrict__ source,
                             const T* __restrict__ weights, const T* __restrict__ bias) {
    const Place at(thread_number(first_block), (g.lines + BAND - 1) / BAND, g.columns);
    const Place own(at.plane, g.groups, g.rows);
    if (own.plane * g.lines * g.columns >= g.pixels) return;
    const Index row = own.row * g.rows + own.column, line = at.row * BAND;
    const int lines = int(smaller<Index>(BAND, g.lines - line));
    Origin<T> origins[BAND];
    T sums[BAND] = {};
#pragma unroll
    for (int i = 0; i < BAND; i++) {
        origins[i] = g.origin(source, own.plane, own.row, line, at.column);
        origins[i].cell = origins[i].cell + i * g.step_down * g.width;
        origins[i].y = i < lines ? origins[i].y + i * unsigned(g.step_down) : NOWHERE;
    }
    for (Index k = g.first_tap; k < g.first_tap + g.taps; k++) {
        const Tap tap = table[k];
        const T weight = weights[row * g.all_taps + k];
#pragma unroll
        for (int i = 0; i < BAND; i++) sums[i] += weight * g.seen(origins[i], tap);
    }
    T* first = result + g.target(own.plane, row, line, at.column);
    const T shift = bias ? bias[row] : T(0);
#pragma unroll
    for (int i = 0; i < BAND; i++) {
        if (i < lines) first[i * g.target_line] = sums[i] + shift;
    }
}

// A block computes one split of the filter gradient for WINDOW taps of one row.
template <class T>
__global__ void thin_weights(Index first_block, T* __restrict__ result, Index first_split, Gather g,
                             const Tap* __restrict__ table, const T* __restrict__ source,
                             const T* __restrict__ gradient) {
    const Piece piece(g, first_block + blockIdx.x, 1, WINDOW, g.taps);
    const Index split = first_split + piece.split, row = piece.group * g.rows + piece.row;
    const int terms = g.terms(split, g.pixels);
    Tap taps[WINDOW];
    T sums[WINDOW] = {};
#pragma unroll
    for (int j = 0; j < WINDOW; j++) taps[j] = table[smaller(piece.column + j, g.taps - 1)];
    Walk at(g, split * g.span + threadIdx.x, BLOCK);
    for (int term = threadIdx.x; term < terms; term += BLOCK, at.advance(g)) {
        const Origin<T> from = g.origin(source, at.image, piece.group, at.line, at.column);
        const T incoming = gradient[g.target(at.image, row, at.line, at.column)];
#pragma unroll
        for (int j = 0; j < WINDOW; j++) sums[j] += incoming * g.seen(from, taps[j]);
    }
    T* first = result + piece.split * g.result_cells + row * g.taps + piece.column;
#pragma unroll
    for (int j = 0; j < WINDOW; j++) {
        const T total = summed(sums[j]);
        if (threadIdx.x == 0 && piece.column + j < g.taps) first[j] = total;
    }
}
