// Twins with faults, and with harmless look-alikes, that the race and bounds checker must tell apart.
#define ITEM const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x

extern "C" __global__ void sum_without_atomics(long long n, const int* source, int* target) {
    ITEM;
    if (i < n) target[3] += source[i];
}

extern "C" __global__ void write_different_values(long long n, const int* source, int* target) {
    ITEM;
    if (i < n) target[i / 2] = source[i];
}

extern "C" __global__ void read_the_neighbours_result(long long n, const int* source, int* target) {
    ITEM;
    if (i < n) target[i] = i == 290 ? target[7] : source[i];
}

extern "C" __global__ void read_beside_an_atomic(long long n, const int* source, int* target) {
    ITEM;
    if (i < n && source[i] > target[0]) atomicMax(target, source[i]);
}

extern "C" __global__ void shift(long long n, const int* source, int* target) {
    ITEM;
    if (i + 1 < n) target[i] = source[i + 1];
}

extern "C" __global__ void write_one_too_many(long long n, const int* source, int* target) {
    ITEM;
    if (i <= n) target[i] = 1;
}

extern "C" __global__ void read_before_the_start(long long n, const int* source, int* target) {
    ITEM;
    if (i < n) target[i] = source[i - 1];
}

extern "C" __global__ void read_far_away(long long n, const int* source, int* target) {
    ITEM;
    if (i < n) target[i] = source[n << 30];
}

struct Three {
    int values[3];
};

extern "C" __global__ void copy_a_struct_over_the_end(long long n, const int* source, int* target) {
    ITEM;
    if (i == 0) *reinterpret_cast<Three*>(target) = *reinterpret_cast<const Three*>(source + n - 2);
}

extern "C" __global__ void overrun_a_local_array(long long n, const int* source, int* target) {
    ITEM;
    const int local[4] = {source[0], source[1], source[2], source[3]};
    if (i < 5) target[i] = local[i];
}

struct alignas(16) Four {
    int values[4];
};

extern "C" __global__ void load_a_misaligned_vector(long long n, const int* source, int* target) {
    ITEM;
    if (i == 0) *reinterpret_cast<Four*>(target) = *reinterpret_cast<const Four*>(source + 1);
}

extern "C" __global__ void share_harmlessly(long long n, const int* source, int* target) {
    ITEM;
    if (i >= n) return;
    atomicAdd(target, source[i]);
    if (source[i] > *(volatile int*)(target + 1)) atomicMax(target + 1, source[i]);
    target[2] = 7;
}
