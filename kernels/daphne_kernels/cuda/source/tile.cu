// One block's tile of a matrix product. The kernel says where the operands come from.

// How many terms of each sum pass through shared memory at a time.
constexpr int DEPTH = 8;

// What one 128-bit instruction moves.
template <class T> struct alignas(16) Vector {
    T cells[16 / sizeof(T)];
};

// A place in global memory, or outside it. Given a pointer, the compiler would derive it
// from its array anew for every guarded load, which takes three times the instructions.
template <class T> struct Address {
    unsigned long long bytes;

    __device__ static Address of(const T* array) { return {(unsigned long long)array}; }
    __device__ Address operator+(Index cells) const { return {bytes + cells * sizeof(T)}; }

    // Unlike a load that is marked read-only, this one is never moved past a barrier.
    __device__ T read() const { return __ldca((const T*)bytes); }
};

// ROWS x COLUMNS sums, of which each thread keeps SIDE x SIDE in registers.
template <class T, int ROWS, int COLUMNS, int SIDE> struct Tile {
    static constexpr int WIDE = 16 / sizeof(T), DOWN = ROWS / SIDE, ACROSS = COLUMNS / SIDE;
    static constexpr int THREADS = DOWN * ACROSS;
    // When loads run along the terms, a thread takes one term of every LINES-th row or column.
    static constexpr int LINES = THREADS / DEPTH;
    // How many blocks a processor must hold, which caps a thread at 128, 168 or 255 registers.
    static constexpr int RESIDENT = SIDE < 8 ? 4 : sizeof(T) == 8 ? 256 / THREADS
                                                 : THREADS == 256 ? 2 : 3;

    // Two buffers of each operand. The padding spreads the terms of one line over the banks.
    struct alignas(16) Shared {
        T left[2][DEPTH][ROWS + WIDE], right[2][DEPTH][COLUMNS + WIDE];
    };

    T sums[SIDE][SIDE] = {};

    // A thread's rows and columns come in vectors, interleaved with those of the other threads.
    // Lanes pair up on both operands, so that a warp's 128-bit reads are broadcasts.
    __device__ static int row(int i) {
        const int down = threadIdx.x / (2 * ACROSS) * 2 + threadIdx.x % 2;
        return (i / WIDE * DOWN + down) * WIDE + i % WIDE;
    }

    __device__ static int column(int j) {
        return (j / WIDE * ACROSS + threadIdx.x / 2 % ACROSS) * WIDE + j % WIDE;
    }

    // `fetch(buffer)` reads the next DEPTH terms into registers, as zeros past the last term, and
    // `stash(buffer)` puts them in shared memory. A step's arithmetic hides the wait for the next
    // one's loads, which come before the barrier so that the compiler cannot put them off. With two
    // buffers, one barrier a step is enough.
    template <class Fetch, class Stash>
    __device__ __forceinline__ void multiply(const Shared& shared, int terms, Fetch fetch,
                                             Stash stash) {
        fetch(0);
        __syncthreads();
#pragma unroll 1
        for (int buffer = 0; terms > 0; terms -= DEPTH, buffer ^= 1) {
            stash(buffer);
            fetch(buffer ^ 1);
            __syncthreads();
#pragma unroll
            for (int k = 0; k < DEPTH; k++) add(shared.left[buffer][k], shared.right[buffer][k]);
        }
    }

    __device__ __forceinline__ void add(const T* left, const T* right) {
        Vector<T> a[SIDE / WIDE], b[SIDE / WIDE];
#pragma unroll
        for (int i = 0; i < SIDE; i += WIDE) {
            a[i / WIDE] = *reinterpret_cast<const Vector<T>*>(left + row(i));
            b[i / WIDE] = *reinterpret_cast<const Vector<T>*>(right + column(i));
        }
#pragma unroll
        for (int i = 0; i < SIDE; i++) {
#pragma unroll
            for (int j = 0; j < SIDE; j++) {
                sums[i][j] += a[i / WIDE].cells[i % WIDE] * b[j / WIDE].cells[j % WIDE];
            }
        }
    }
};

// A thread's share of an operand that is read along its terms: one term of several lines.
template <class T, int COUNT, int LINES> struct Strip {
    T cells[COUNT / LINES];

    __device__ static int term() { return threadIdx.x % DEPTH; }
    __device__ static int line(int i) { return threadIdx.x / DEPTH + i * LINES; }

    // `first` is in the thread's first line, and only the tile's first `lines` lines exist.
    __device__ __forceinline__ void fetch(Address<T> first, Index stride, int lines) {
#pragma unroll
        for (int i = 0; i < COUNT / LINES; i++, first = first + LINES * stride) {
            cells[i] = line(i) < lines ? first.read() : T(0);
        }
    }

    __device__ __forceinline__ void stash(T* lines) const {
#pragma unroll
        for (int i = 0; i < COUNT / LINES; i++) lines[line(i)] = cells[i];
    }
};
