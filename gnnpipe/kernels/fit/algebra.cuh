// algebra.py, operation for operation: another order would round differently, and move hits between tracks.
#pragma once

namespace fit {

#pragma constants SMALL

struct Vec {
    double at[5];
    __device__ double operator[](int i) const { return at[i]; }
};

struct Matrix {
    Vec rows[5];
    __device__ const Vec& operator[](int i) const { return rows[i]; }
};

// A symmetric 2x2 matrix.
struct Cov2 {
    double uu, uw, ww;
};

struct Pair {
    double first, second;
};

struct Position {
    double x, y, z;
};

// Python's min and max.
__device__ inline double lesser(double a, double b) { return b < a ? b : a; }
__device__ inline double greater(double a, double b) { return b > a ? b : a; }

__device__ inline double clip(double value, double low, double high) {
    return value > low ? (value < high ? value : high) : low;
}

__device__ inline double plain_log(double value) {
    return (__float_as_int((float)clip(value, 1e-30, 1e30)) - 0x3F800000) * (0.6931471805599453 / 0x800000);
}

__device__ inline double signed_log(double value) {
    return value > 0.0 ? plain_log(1.0 + value) : -plain_log(1.0 - value);
}

__device__ inline double probability(float logit) { return 1.0 / (1.0 + exp(-clip(logit, -50.0, 50.0))); }

__device__ inline double arctan_ratio(double x) {
    const double square = x * x;
    return (945.0 + square * (735.0 + 64.0 * square)) / (945.0 + square * (1050.0 + 225.0 * square));
}

__device__ inline double azimuth(double x, double y) {
    const double cosine = clip(x / (sqrt(x * x + y * y) + SMALL), -1.0, 1.0);
    const double quarter = sqrt(0.5 - 0.5 * cosine) / (1.0 + sqrt(0.5 + 0.5 * cosine));
    const double angle = 4.0 * quarter * arctan_ratio(quarter);
    return y > 0.0 ? angle : -angle;
}

__device__ inline double dot(const Vec& a, const Vec& b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4];
}

__device__ inline Vec combine(double p, const Vec& a, double q, const Vec& b) {
    return {{p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2], p * a[3] + q * b[3], p * a[4] + q * b[4]}};
}

__device__ inline Vec times(const Matrix& m, const Vec& v) {
    return {{dot(m[0], v), dot(m[1], v), dot(m[2], v), dot(m[3], v), dot(m[4], v)}};
}

__device__ inline Vec column(const Matrix& m, int j) { return {{m[0][j], m[1][j], m[2][j], m[3][j], m[4][j]}}; }

__device__ inline Matrix symmetric(Matrix m) {
    for (int i = 1; i < 5; ++i)
        for (int j = 0; j < i; ++j) m.rows[i].at[j] = m[j][i];
    return m;
}

__device__ inline Matrix plus_outer(Matrix m, double scale, const Vec& a, const Vec& b) {
    for (int i = 0; i < 5; ++i) m.rows[i] = combine(1.0, m[i], scale * a[i], b);
    return symmetric(m);
}

__device__ inline Matrix diagonal(const Vec& values) {
    Matrix m = {};
    for (int i = 0; i < 5; ++i) m.rows[i].at[i] = values[i];
    return m;
}

__device__ inline double determinant(Cov2 s) { return s.uu * s.ww - s.uw * s.uw; }

__device__ inline Cov2 inverse(Cov2 s) {
    const double scale = 1.0 / determinant(s);
    return {s.ww * scale, -s.uw * scale, s.uu * scale};
}

__device__ inline Cov2 added(Cov2 s, Cov2 other) { return {s.uu + other.uu, s.uw + other.uw, s.ww + other.ww}; }

__device__ inline Cov2 position_cov(const Matrix& m) { return {m[0][0], m[0][1], m[1][1]}; }

__device__ inline double quadratic(Cov2 s, double u, double w) {
    return s.uu * u * u + 2.0 * s.uw * u * w + s.ww * w * w;
}

template <class Target, int Count> __device__ inline void store(Target* target, const double (&values)[Count]) {
    for (int place = 0; place < Count; ++place) target[place] = (Target)values[place];
}

// A symmetric matrix's upper triangle.
struct Triangle {
    double at[15];

    __device__ void set(const Matrix& m) {
        for (int i = 0, place = 0; i < 5; ++i)
            for (int j = i; j < 5; ++j) at[place++] = m[i][j];
    }

    __device__ Matrix get() const {
        Matrix m = {};
        for (int i = 0, place = 0; i < 5; ++i)
            for (int j = i; j < 5; ++j) m.rows[i].at[j] = at[place++];
        return symmetric(m);
    }
};

}  // namespace fit
