// A convolution as a product that is never written out. For each group,
//
//     target[row, pixel] = sum over taps of weights[row, tap] * source[pixel moved by tap]
//
// A table gives each tap's move, so channels, dilation and padding cost no arithmetic. The data
// gradient is one such product for each phase of the stride. The filter gradient has the same
// three matrices, and sums over the pixels instead.

// A row that stays outside every image when a tap moves it.
constexpr unsigned NOWHERE = 1u << 31;

// Negative moves wrap around, so one unsigned comparison checks both ends of an axis.
struct alignas(16) Tap {
    Index cell;
    unsigned down, across;
};

// Where a pixel's taps start from.
template <class T> struct Origin {
    Address<T> cell;
    unsigned y, x;
};

// The fields are those of `Gather` in direct_plan.py.
struct Gather {
    Index groups, rows, taps, first_tap, all_taps;
    Index pixels, lines, columns;
    Index height, width, step_down, step_across, source_group;
    Index target_plane, target_first, target_line, target_column;
    Index span, result_cells;

    template <class T>
    __device__ Origin<T> origin(const T* source, Index image, Index group, unsigned line,
                                unsigned column) const {
        const unsigned y = line * unsigned(step_down), x = column * unsigned(step_across);
        const Index cell = (image * groups + group) * source_group + y * width + x;
        return {Address<T>::of(source) + cell, y, x};
    }

    template <class T> __device__ T seen(const Origin<T>& from, const Tap& tap) const {
        const bool inside =
            (from.y + tap.down < unsigned(height)) & (from.x + tap.across < unsigned(width));
        return inside ? (from.cell + tap.cell).read() : T(0);
    }

    // `row` counts through all groups.
    __device__ Index target(Index image, Index row, Index line, Index column) const {
        return (image * groups * rows + row) * target_plane + target_first + line * target_line +
               column * target_column;
    }

    // How many of `count` terms fall to one split of the sum.
    __device__ int terms(Index split, Index count) const {
        return int(larger<Index>(0, smaller(span, count - split * span)));
    }
};

// Steps through the pixels by a fixed distance, with carries in place of divisions.
struct Walk {
    Index image;
    unsigned line, column, images_on, lines_on, columns_on;

    __device__ Walk(const Gather& g, Index pixel, int distance) {
        const Place start(pixel, g.lines, g.columns), step(distance, g.lines, g.columns);
        image = start.plane, line = start.row, column = start.column;
        images_on = step.plane, lines_on = step.row, columns_on = step.column;
    }

    __device__ void advance(const Gather& g) {
        image += images_on, line += lines_on, column += columns_on;
        if (column >= unsigned(g.columns)) column -= unsigned(g.columns), line++;
        if (line >= unsigned(g.lines)) line -= unsigned(g.lines), image++;
    }
};

// Which piece of the result a block computes. Neighbouring blocks read the same source cells.
struct Piece {
    Index row, column, group, split;

    __device__ Piece(const Gather& g, Index block, int rows, int columns, Index all_columns) {
        const Place tile(block, (all_columns + columns - 1) / columns, (g.rows + rows - 1) / rows);
        row = tile.column * rows, column = tile.row * columns;
        split = tile.plane / g.groups, group = tile.plane - split * g.groups;
    }
};

// The data gradient's weights, with a row for each channel and its taps in the table's order.
template <class T>
__global__ void reorder_weights(Index first_block, Index cells, T* weights, const T* filters,
                                const Index* order, Index taps, Convolution g) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    const Place to(at, g.channels, taps);
    const Index window = g.height.window * g.width.window;
    weights[at] = filters[(to.plane * g.filters * g.channels + to.row) * window + order[to.column]];
}

// Adds the splits of a sum in their order, to what earlier ones left if `resume` is set.
template <class T>
__global__ void add_splits(Index first_block, Index cells, T* result, const T* partial,
                           Index splits, Index resume) {
    const Index at = thread_number(first_block);
    if (at >= cells) return;
    double total = resume ? result[at] : 0;
    for (Index split = 0; split < splits; split++) total += partial[split * cells + at];
    result[at] = T(total);
}
