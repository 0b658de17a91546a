// The kernel of a fused formula. Before it, fused_generator.py defines `Result`, `formula`, the
// operands' PARAMETERS and ARGUMENTS, and for an aggregate `neutral` and `combine`.

#ifndef AGGREGATES

extern "C" __global__ void fused(Index first_block, Result* __restrict__ result, int* fault,
                                 Index rows, Index columns, PARAMETERS) {
    const Index at = thread_number(first_block), row = at / columns;
    if (row < rows) result[at] = formula(row, at - row * columns, fault, ARGUMENTS);
}

#else

// Each row is shared among `parts` teams of `lanes` threads, which take its cells in turn. The
// result is parts x rows.
extern "C" __global__ void fused(Index first_block, Result* __restrict__ result, int* fault,
                                 Index rows, Index columns, Index parts, Index lanes, PARAMETERS) {
    const Index at = thread_number(first_block), team = at / lanes, lane = at - team * lanes;
    const Index part = team / rows, row = team - part * rows;
    Result total = neutral();
    if (part < parts) {
        for (Index column = part * lanes + lane; column < columns; column += parts * lanes) {
            total = combine(total, formula(row, column, fault, ARGUMENTS));
        }
    }
    total = combined(total, int(lanes), [](Result a, Result b) { return combine(a, b); });
    if (part < parts && lane == 0) result[team] = total;
}

#endif
