// What every kernel shares. The files are joined into one text, because NVRTC has no standard
// headers. Each kernel's first parameter is the number of its grid's first block: a job with more
// blocks than a grid holds takes several launches.

typedef long long Index;

// The size of every block but those of the tiled kernels.
constexpr int BLOCK = 256;

struct Axis {
    Index size, window, stride, padding, dilation, out;

    // The cell under a tap at an output, which may lie in the padding.
    __device__ Index cell(Index output, Index tap) const {
        return output * stride - padding + tap * dilation;
    }

    __device__ bool holds(Index cell) const { return cell >= 0 && cell < size; }

    // The output at which a tap lies on a cell, or -1.
    __device__ Index output(Index cell, Index tap) const {
        const Index start = cell + padding - tap * dilation, found = start / stride;
        return start >= 0 && found * stride == start && found < out ? found : -1;
    }
};

// `channels` and `filters` are those of one group.
struct Convolution {
    Index groups, channels, filters;
    Axis height, width;
};

// A place in a stack of planes.
struct Place {
    Index plane, row, column;

    __device__ Place(Index at, Index rows, Index columns) {
        const Index line = at / columns;
        plane = line / rows, row = line - plane * rows, column = at - line * columns;
    }
};

__device__ inline Index thread_number(Index first_block) {
    return (first_block + blockIdx.x) * BLOCK + threadIdx.x;
}

template <class T> __device__ T smaller(T a, T b) { return a < b ? a : b; }
template <class T> __device__ T larger(T a, T b) { return a > b ? a : b; }

// Combines the values of each run of `lanes` threads, a power of two, always in the same order.
// The whole block must call it.
template <class T, class Combine> __device__ T combined(T value, int lanes, Combine combine) {
    __shared__ T values[BLOCK];
    const int thread = threadIdx.x, lane = thread & (lanes - 1);
    values[thread] = value;
    __syncthreads();
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        if (lane < distance) values[thread] = combine(values[thread], values[thread + distance]);
        __syncthreads();
    }
    value = values[thread - lane];
    __syncthreads();
    return value;
}

template <class T> __device__ T summed(T value, int lanes = BLOCK) {
    return combined(value, lanes, [](T a, T b) { return a + b; });
}
