// The tiled kernels of `direct`. Split s of a sum writes to copy s - first_split of the result.

#define TILED(...) __launch_bounds__((Tile<__VA_ARGS__>::THREADS), (Tile<__VA_ARGS__>::RESIDENT))

// Rows x pixels, summed over the taps: the convolution, or one phase of its data gradient.
template <class T, int ROWS, int COLUMNS, int SIDE>
__global__ void TILED(T, ROWS, COLUMNS, SIDE)
    tiled_outputs(Index first_block, T* __restrict__ result, Index first_split, Gather g,
                  const Tap* __restrict__ table, const T* __restrict__ source,
                  const T* __restrict__ weights, const T* __restrict__ bias) {
    typedef Tile<T, ROWS, COLUMNS, SIDE> Sums;
    // A warp loads neighbouring pixels under one tap, and a thread uses each tap for two pixels.
    constexpr int LANES = COLUMNS / 2, TEAMS = Sums::THREADS / LANES, TAPS = DEPTH / TEAMS;
    __shared__ typename Sums::Shared shared;
    __shared__ Tap taps[2][DEPTH];
    __shared__ Index targets[COLUMNS];

    const Piece piece(g, first_block + blockIdx.x, ROWS, COLUMNS, g.pixels);
    const Index split = first_split + piece.split, first_tap = g.first_tap + split * g.span;
    const Index first_row = piece.group * g.rows + piece.row;
    const int rows = int(smaller<Index>(ROWS, g.rows - piece.row)), terms = g.terms(split, g.taps);
    const int thread = threadIdx.x, lane = thread % LANES, team = thread / LANES;

    Origin<T> origins[2];
#pragma unroll
    for (int j = 0; j < 2; j++) {
        // Columns past the last pixel repeat it, and are not stored.
        const Index pixel = piece.column + lane + j * LANES;
        const Place at(smaller(pixel, g.pixels - 1), g.lines, g.columns);
        origins[j] = g.origin(source, at.plane, piece.group, at.row, at.column);
        const Index target =
            piece.split * g.result_cells + g.target(at.plane, first_row, at.row, at.column);
        if (team == 0) targets[lane + j * LANES] = pixel < g.pixels ? target : -1;
    }

    // The table runs two steps ahead of the cells, so that no load waits for another. It is copied
    // a word to a thread, and a tap past the last term leads nowhere.
    constexpr int WORDS = sizeof(Tap) / sizeof(unsigned);
    const auto words = Address<unsigned>::of((const unsigned*)(table + first_tap)) + thread;
    const auto word_at = [&](int term, int count) {
        const bool wanted = thread < smaller(terms - term, count) * WORDS;
        return wanted ? (words + term * WORDS).read() : NOWHERE;
    };
    if (thread < 2 * DEPTH * WORDS) ((unsigned*)taps)[thread] = word_at(0, 2 * DEPTH);
    __syncthreads();

    Strip<T, ROWS, Sums::LINES> left;
    T right[TAPS][2];
    unsigned word;
    const auto weight = Address<T>::of(weights) +
                        ((first_row + left.line(0)) * g.all_taps + first_tap + left.term());
    int done = 0;
    const auto fetch = [&](int buffer) {
#pragma unroll
        for (int i = 0; i < TAPS; i++) {
            const Tap tap = taps[buffer][team * TAPS + i];
            right[i][0] = g.seen(origins[0], tap), right[i][1] = g.seen(origins[1], tap);
        }
        left.fetch(weight + done, g.all_taps, left.term() < terms - done ? rows : 0);
        word = word_at(done + 2 * DEPTH, DEPTH);
        done += DEPTH;
    };
    const auto stash = [&](int buffer) {
#pragma unroll
        for (int i = 0; i < TAPS; i++) {
            T* line = shared.right[buffer][team * TAPS + i];
            line[lane] = right[i][0], line[lane + LANES] = right[i][1];
        }
        left.stash(shared.left[buffer][left.term()]);
        if (thread < DEPTH * WORDS) ((unsigned*)taps[buffer])[thread] = word;
    };
    Sums tile;
    tile.multiply(shared, terms, fetch, stash);

    // A vector of pixels is aligned and within one plane if they cover planes of whole vectors.
    const bool whole = g.lines * g.columns == g.target_plane && g.target_plane % Sums::WIDE == 0;
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
        if (tile.row(i) >= rows) continue;
        const T shift = bias && split == 0 ? bias[first_row + tile.row(i)] : T(0);
        T* plane = result + tile.row(i) * g.target_plane;
#pragma unroll
        for (int j = 0; j < SIDE; j += Sums::WIDE) {
            const Index* at = targets + tile.column(j);
            Vector<T> out;
#pragma unroll
            for (int k = 0; k < Sums::WIDE; k++) {
                out.cells[k] = tile.sums[i][j + k] + shift;
                if (!whole && at[k] >= 0) plane[at[k]] = out.cells[k];
            }
            if (whole && at[0] >= 0) *reinterpret_cast<Vector<T>*>(plane + at[0]) = out;
        }
    }
}

// Rows x taps, summed over the pixels: the filter gradient.
template <class T, int ROWS, int COLUMNS, int SIDE>
__global__ void TILED(T, ROWS, COLUMNS, SIDE)
    tiled_weights(Index first_block, T* __restrict__ result, Index first_split, Gather g,
                  const Tap* __restrict__ table, const T* __restrict__ source,
                  const T* __restrict__ gradient) {
    typedef Tile<T, ROWS, COLUMNS, SIDE> Sums;
    __shared__ typename Sums::Shared shared;
    __shared__ Tap taps[COLUMNS];

    const Piece piece(g, first_block + blockIdx.x, ROWS, COLUMNS, g.taps);
    const Index split = first_split + piece.split, first_row = piece.group * g.rows + piece.row;
    const int rows = int(smaller<Index>(ROWS, g.rows - piece.row));
    const int columns = int(smaller<Index>(COLUMNS, g.taps - piece.column));
    const int terms = g.terms(split, g.pixels);
    for (int j = threadIdx.x; j < COLUMNS; j += Sums::THREADS) {
        taps[j] = table[piece.column + smaller(j, columns - 1)];
    }
    __syncthreads();

    Strip<T, ROWS, Sums::LINES> left;
    Strip<T, COLUMNS, Sums::LINES> right;
    int term = left.term();
    Walk at(g, split * g.span + term, DEPTH);
    const auto fetch = [&](int) {
        Origin<T> from = g.origin(source, at.image, piece.group, at.line, at.column);
        if (term >= terms) from.y = NOWHERE;
#pragma unroll
        for (int j = 0; j < COLUMNS / Sums::LINES; j++) {
            right.cells[j] = g.seen(from, taps[right.line(j)]);
        }
        const Index first = g.target(at.image, first_row + left.line(0), at.line, at.column);
        left.fetch(Address<T>::of(gradient) + first, g.target_plane, term < terms ? rows : 0);
        term += DEPTH;
        at.advance(g);
    };
    const auto stash = [&](int buffer) {
        left.stash(shared.left[buffer][left.term()]);
        right.stash(shared.right[buffer][right.term()]);
    };
    Sums tile;
    tile.multiply(shared, terms, fetch, stash);

    T* corner = result + piece.split * g.result_cells + first_row * g.taps + piece.column;
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
#pragma unroll
        for (int j = 0; j < SIDE; j++) {
            if (tile.row(i) < rows && tile.column(j) < columns) {
                corner[tile.row(i) * g.taps + tile.column(j)] = tile.sums[i][j];
            }
        }
    }
}
