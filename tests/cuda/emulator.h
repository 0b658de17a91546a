// What a CUDA source needs to compile as C++. Like NVRTC, it offers no standard header.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, ...)
#define __shared__ static
#define __syncthreads() barrier(__LINE__)

struct Position {
    unsigned x;
};

extern "C" {
extern Position threadIdx, blockIdx;
void barrier(int line);
// The kernel's library has no zeroed data but its shared memory.
__attribute__((visibility("hidden"))) extern char __bss_start[], _end[];
}

template <class T> T __ldca(const T* cell) { return *cell; }
#define MATH(name)                                                                    \
    template <class... T> float name(float x, T... y) { return __builtin_##name##f(x, y...); } \
    template <class... T> double name(double x, T... y) { return __builtin_##name(x, y...); }
MATH(exp) MATH(log) MATH(tanh) MATH(erf) MATH(erfc) MATH(sqrt) MATH(fmod)
MATH(fabs) MATH(copysign) MATH(trunc) MATH(floor) MATH(ceil)
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

namespace emulator {

template <class T> constexpr int kind_of() {
    if constexpr (__is_class(T)) return 'V';
    else return __is_same(T, bool) ? 'b' : T(0.5) > 0 ? 'f' : T(-1) < 0 ? 'i' : 'u';
}

// A parameter's type as the Python side reads it: a kind and a size, after `*` for a pointer
// that may be written through and `&` for one that may not.
template <class T> struct Type {
    static constexpr int access = ' ', size = sizeof(T);
    static constexpr int kind = kind_of<T>();
};
template <class T> struct Type<T*> : Type<T> {
    static constexpr int access = '*';
};
template <class T> struct Type<const T*> : Type<T> {
    static constexpr int access = '&';
};

template <class... P> int describe(void (*)(P...), int* out) {
    ((*out++ = Type<P>::access, *out++ = Type<P>::kind, *out++ = Type<P>::size), ...);
    return sizeof...(P);
}

template <int... I> struct Numbers {};

template <class... P, int... I> void call(void (*kernel)(P...), void** values, Numbers<I...>) {
    kernel(*static_cast<P*>(values[I])...);
}

template <class... P> void call(void (*kernel)(P...), void** values) {
    call(kernel, values, Numbers<__integer_pack(int(sizeof...(P)))...>());
}

}  // namespace emulator

#define EXPORT extern "C" __attribute__((visibility("default")))
#define EXPORT_KERNEL(...)                                                         \
    EXPORT int describe(int* out) { return emulator::describe(__VA_ARGS__, out); } \
    EXPORT void run_thread(void** values) { emulator::call(__VA_ARGS__, values); } \
    EXPORT char* shared_start() { return __bss_start; }                            \
    EXPORT char* shared_end() { return _end; }
