// The subset of CUDA that twins may use, for g++. One thread runs at a time, so atomics are plain updates,
// made volatile to tell access_checker.cpp that other threads may touch the same element.
// Shared memory, barriers and warp operations are left out: a twin that uses them fails to compile.
#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index3 {
    unsigned int x, y, z;
};
static Index3 threadIdx, blockIdx, blockDim, gridDim;

template <class A, class B> std::common_type_t<A, B> min(A a, B b) {
    if constexpr (std::is_floating_point_v<std::common_type_t<A, B>>) return fmin(a, b);
    else return b < a ? b : a;
}
template <class A, class B> std::common_type_t<A, B> max(A a, B b) {
    if constexpr (std::is_floating_point_v<std::common_type_t<A, B>>) return fmax(a, b);
    else return b > a ? b : a;
}

template <class T> T peek(const T* at) { return *static_cast<const volatile T*>(at); }
template <class T, class U> T atomicExch(T* at, U value) {
    const T before = peek(at);
    *static_cast<volatile T*>(at) = T(value);
    return before;
}
template <class T, class U> T atomicAdd(T* at, U value) { return atomicExch(at, peek(at) + T(value)); }
template <class T, class U> T atomicSub(T* at, U value) { return atomicExch(at, peek(at) - T(value)); }
template <class T, class U> T atomicMin(T* at, U value) { return atomicExch(at, min(peek(at), T(value))); }
template <class T, class U> T atomicMax(T* at, U value) { return atomicExch(at, max(peek(at), T(value))); }
template <class T, class U> T atomicOr(T* at, U value) { return atomicExch(at, peek(at) | T(value)); }
template <class T, class U> T atomicAnd(T* at, U value) { return atomicExch(at, peek(at) & T(value)); }
template <class T, class U, class V> T atomicCAS(T* at, U expected, V value) {
    return atomicExch(at, peek(at) == T(expected) ? T(value) : peek(at));
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline int __float_as_int(float x) { return same_bits<int>(x); }
inline unsigned int __float_as_uint(float x) { return same_bits<unsigned int>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline float __uint_as_float(unsigned int x) { return same_bits<float>(x); }
inline int __popc(unsigned int x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline void __threadfence() {}

// Like cuLaunchKernel, this reads each argument's bytes as the type that the function declares. The arguments lie
// outside the twin's arrays, so these reads are not instrumented.
#define UNCHECKED __attribute__((no_sanitize_thread))
template <class... Parameters, size_t... Place>
UNCHECKED void call_twin(void (*twin)(Parameters...), void** arguments, std::index_sequence<Place...>) {
    twin(*static_cast<Parameters*>(arguments[Place])...);
}
template <class... Parameters> UNCHECKED void call_twin(void (*twin)(Parameters...), void** arguments) {
    call_twin(twin, arguments, std::index_sequence_for<Parameters...>{});
}

#define ENTRY(TWIN)                                                                                     \
    extern "C" UNCHECKED void run_thread_of_##TWIN(unsigned int thread, unsigned int blocks,            \
                                                   unsigned int block_size, void** arguments) {         \
        gridDim = {blocks, 1, 1};                                                                       \
        blockDim = {block_size, 1, 1};                                                                  \
        blockIdx = {thread / block_size, 0, 0};                                                         \
        threadIdx = {thread % block_size, 0, 0};                                                        \
        call_twin(TWIN, arguments);                                                                     \
    }
