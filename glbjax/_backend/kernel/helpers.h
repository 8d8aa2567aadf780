// What every kernel starts with. It is C++17 that NVRTC and a host's compiler both take.
// LANES, the number of seeds that lie side by side in memory, is defined before it.

#ifdef __CUDACC_RTC__
#define HELPER __device__ inline
#else
#include <math.h>
#include <string.h>
#define HELPER inline
#endif

namespace glbjax {

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

// One seed's entries. The same entry of neighbouring seeds is contiguous, so that a warp reads it in one go.
template <class T> struct Own {
    T* first;
    HELPER T& operator[](int64 place) const { return first[place * LANES]; }
    HELPER Own operator+(int64 places) const { return {first + places * LANES}; }
};

// Single numbers, with XLA's results where C++ has others or none

template <class To, class From> HELPER To bitcast(From value) {
    To result;
    memcpy(&result, &value, sizeof(To));
    return result;
}

template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr bool is_float = T(0.5) > T(0) && T(0.5) < T(1);

template <class T> HELPER T not_a_number() { return T(bitcast<float32>(0x7fc00000u)); }
template <class T> HELPER bool is_finite(T x) { return fabs(x) < T(bitcast<float32>(0x7f800000u)); }

// A NaN wins either way, and 0 is greater than -0.
template <class T> HELPER T greater(T a, T b) {
    if (is_float<T> && a == 0 && b == 0) return a + b;
    return a >= b || a != a ? a : b;
}

template <class T> HELPER T lesser(T a, T b) {
    if (is_float<T> && a == 0 && b == 0) return -(-a - b);
    return a <= b || a != a ? a : b;
}

template <class T> HELPER int clamped(T start, int last) {
    if (start <= 0) return 0;
    return uint64(start) > uint64(last) ? last : int(start);
}

template <class T> HELPER T quotient(T a, T b) {
    if (b == 0) return T(-1);
    if (is_signed<T> && b == T(-1)) return T(0 - uint64(a));
    return a / b;
}

template <class T> HELPER T modulus(T a, T b) {
    if (b == 0) return a;
    if (is_signed<T> && b == T(-1)) return 0;
    return a % b;
}

// An integer saturates, and NaN gives 0.
template <class To, class From> HELPER To from_float(From x) {
    if constexpr (is_float<To> || To(2) == To(1)) {
        return To(x);
    } else {
        constexpr To most = To(~0ULL >> (64 - 8 * sizeof(To) + is_signed<To>));
        constexpr To least = To(~most);
        if (x != x) return 0;
        return x >= From(most) ? most : x <= From(least) ? least : To(x);
    }
}

// From the bits of a float, an integer that sorts as -NaN < -inf < -0 < 0 < inf < NaN.
template <class T> HELPER T total_order(T bits) { return bits < 0 ? bits ^ T(~0ULL >> (65 - 8 * sizeof(T))) : bits; }

HELPER int ones(uint64 bits) {
    int count = 0;
    for (; bits; bits &= bits - 1) ++count;
    return count;
}

HELPER int bit_length(uint64 bits) {
    int length = 0;
    for (; bits; bits >>= 1) ++length;
    return length;
}

template <class T> HELPER void exchange(T& a, T& b) {
    const T old = a;
    a = b;
    b = old;
}

// Sorting

// Fills `order` with the numbers below n, sorted by `precedes` and then by themselves. Heapsort needs no more memory.
template <class Precedes> HELPER void sort(Own<int32> order, int n, Precedes precedes) {
    const auto before = [&](int a, int b) { return a < b ? !precedes(b, a) : precedes(a, b); };
    const auto sink = [&](int parent, int size) {
        while (parent < size / 2) {
            int child = 2 * parent + 1;
            if (child + 1 < size && before(order[child], order[child + 1])) ++child;
            if (!before(order[parent], order[child])) return;
            exchange(order[parent], order[child]);
            parent = child;
        }
    };
    for (int i = 0; i < n; ++i) order[i] = i;
    for (int parent = n / 2 - 1; parent >= 0; --parent) sink(parent, n);
    for (int size = n - 1; size > 0; --size) {
        exchange(order[0], order[size]);
        sink(0, size);
    }
}

// Linear algebra, in place on row-major matrices

// The lower factor, from the lower triangle. It is all NaN if the matrix is not positive definite.
template <int N, class T> HELPER void cholesky(Own<T> a) {
    bool is_definite = true;
    for (int i = 0; i < N; ++i) {
        for (int j = 0; j <= i; ++j) {
            T rest = a[i * N + j];
            for (int k = 0; k < j; ++k) rest -= a[i * N + k] * a[j * N + k];
            if (i == j && !(rest > 0)) is_definite = false;
            a[i * N + j] = i == j ? sqrt(rest) : rest / a[j * N + j];
        }
    }
    if (is_definite) return;
    for (int i = 0; i < N * N; ++i) a[i] = not_a_number<T>();
}

// Solves a triangular system for each of SIDES right-hand sides. The other numbers are strides.
template <int N, int ROW, int COLUMN, int SIDES, int ENTRY, int SIDE, bool LOWER, bool UNIT, class Matrix, class T>
HELPER void substitute(Matrix a, Own<T> b) {
    for (int side = 0; side < SIDES; ++side) {
        const Own<T> x = b + side * SIDE;
        for (int done = 0; done < N; ++done) {
            const int i = LOWER ? done : N - 1 - done;
            T rest = x[i * ENTRY];
            for (int step = 0; step < done; ++step) {
                const int j = LOWER ? step : N - 1 - step;
                rest -= a[i * ROW + j * COLUMN] * x[j * ENTRY];
            }
            x[i * ENTRY] = UNIT ? rest : rest / a[i * ROW + i * COLUMN];
        }
    }
}

// Elimination with partial pivoting. As in LAPACK, a column of zeros is left as it is.
template <int M, int N, class T> HELPER void lu(Own<T> a, Own<int32> pivots, Own<int32> permutation) {
    for (int i = 0; i < M; ++i) permutation[i] = i;
    for (int k = 0; k < M && k < N; ++k) {
        int best = k;
        for (int i = k + 1; i < M; ++i) {
            if (fabs(a[i * N + k]) > fabs(a[best * N + k])) best = i;
        }
        pivots[k] = best;
        exchange(permutation[k], permutation[best]);
        for (int j = 0; j < N; ++j) exchange(a[k * N + j], a[best * N + j]);
        const T pivot = a[k * N + k];
        for (int i = k + 1; i < M; ++i) {
            if (pivot != 0) a[i * N + k] /= pivot;
            const T share = a[i * N + k];
            for (int j = k + 1; j < N; ++j) a[i * N + j] -= share * a[k * N + j];
        }
    }
}

template <class T> HELPER void rotate(T& a, T& b, T cosine, T sine) {
    const T old = a;
    a = cosine * old - sine * b;
    b = sine * old + cosine * b;
}

// One sweep of Jacobi's method over a symmetric matrix. It returns whether nothing was left to rotate.
template <int N, class T> HELPER bool jacobi_sweep(Own<T> a, Own<T> vectors) {
    constexpr T epsilon = sizeof(T) == 4 ? 0x1p-24 : 0x1p-53;
    bool is_diagonal = true;
    for (int p = 0; p < N; ++p) {
        for (int q = p + 1; q < N; ++q) {
            const T first = a[p * N + p], second = a[q * N + q], coupling = a[p * N + q];
            if (fabs(coupling) <= epsilon * sqrt(fabs(first)) * sqrt(fabs(second))) continue;
            is_diagonal = false;
            const T cotangent = (second / 2 - first / 2) / coupling;  // of twice the angle
            const T tangent = copysign(T(1), cotangent) / (fabs(cotangent) + hypot(T(1), cotangent));
            const T cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine;
            for (int k = 0; k < N; ++k) {
                rotate(vectors[k * N + p], vectors[k * N + q], cosine, sine);
                rotate(a[k * N + p], a[k * N + q], cosine, sine);
            }
            for (int k = 0; k < N; ++k) rotate(a[p * N + k], a[q * N + k], cosine, sine);
            a[p * N + p] = first - tangent * coupling;
            a[q * N + q] = second + tangent * coupling;
            a[p * N + q] = a[q * N + p] = 0;
        }
    }
    return is_diagonal;
}

// Ascending eigenvalues, and eigenvectors in the columns. All are NaN if an entry is not finite or the method fails.
template <int N, bool LOWER, class T> HELPER void eigh(Own<T> a, Own<T> vectors, Own<T> values) {
    bool is_sound = true;
    for (int i = 0; i < N; ++i) {
        for (int j = 0; j <= i; ++j) {
            const T entry = LOWER ? a[i * N + j] : a[j * N + i];
            is_sound = is_sound && is_finite(entry);
            a[i * N + j] = a[j * N + i] = entry;
            vectors[i * N + j] = vectors[j * N + i] = i == j;
        }
    }
    for (int sweep = 0; is_sound && !jacobi_sweep<N>(a, vectors); ++sweep) is_sound = sweep < 100;
    for (int i = 0; i < N; ++i) values[i] = is_sound ? a[i * N + i] : not_a_number<T>();
    for (int i = 0; i < N; ++i) {
        int least = i;
        for (int j = i + 1; j < N; ++j) {
            if (values[j] < values[least]) least = j;
        }
        exchange(values[i], values[least]);
        for (int k = 0; k < N; ++k) {
            exchange(vectors[k * N + i], vectors[k * N + least]);
            if (!is_sound) vectors[k * N + i] = not_a_number<T>();
        }
    }
}

}  // namespace glbjax
