// What generated code calls. It includes almost nothing, since headers would cost more time than the code.
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))

#define FROM_LIBM(name)                                      \
  INLINE float name##_(float x) { return __builtin_##name##f(x); } \
  INLINE double name##_(double x) { return __builtin_##name(x); }
FROM_LIBM(acos) FROM_LIBM(acosh) FROM_LIBM(asin) FROM_LIBM(asinh) FROM_LIBM(atan) FROM_LIBM(atanh) FROM_LIBM(ceil)
FROM_LIBM(cos) FROM_LIBM(cosh) FROM_LIBM(erf) FROM_LIBM(erfc) FROM_LIBM(exp) FROM_LIBM(exp2) FROM_LIBM(expm1)
FROM_LIBM(floor) FROM_LIBM(lgamma) FROM_LIBM(log) FROM_LIBM(log10) FROM_LIBM(log1p) FROM_LIBM(log2)
FROM_LIBM(nearbyint) FROM_LIBM(sin) FROM_LIBM(sinh) FROM_LIBM(sqrt) FROM_LIBM(tan) FROM_LIBM(trunc)

INLINE float pow_(float x, float y) { return __builtin_powf(x, y); }
INLINE double pow_(double x, double y) { return __builtin_pow(x, y); }
INLINE bool not_(bool x) { return !x; }
template <class T> INLINE T not_(T x) { return ~x; }
template <class T> INLINE T abs_(T x) { return x < 0 ? -x : x; }

// As in torch, a NaN on either side is the result.
template <class T> INLINE T max_(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T min_(T a, T b) { return (a < b) | (a != a) ? a : b; }

// Plain arithmetic, so that it vectorises, within 2e-7 of the truth. A Pade approximant gives tanh(x / 2) = p / q,
// and the double-angle formula the rest.
INLINE float tanh_(float x) {
  float h = 0.5f * (x > 9 ? 9 : x < -9 ? -9 : x), s = h * h;
  float p = h * (1 + s * (2.f / 15 + s * (2.f / 585 + s * (4.f / 225225))));
  float q = 1 + s * (7.f / 15 + s * (1.f / 39 + s * (2.f / 6435 + s * (1.f / 2027025))));
  float y = 2 * p * q / (p * p + q * q);
  return y > 1 ? 1 : y < -1 ? -1 : y;
}
INLINE double tanh_(double x) { return __builtin_tanh(x); }

static thread_local bool bad_index;
INLINE int64_t checked(int64_t index, int64_t size) {
  if (0 <= index && index < size) return index;
  bad_index = true;
  return 0;
}

// The first of the best, where a NaN beats everything.
#define LOCATE(name, beats)                                                       \
  template <class T> INLINE int64_t name(const T *x, long size, long stride) {    \
    long best = 0;                                                                \
    for (long i = 1; i < size; i++) {                                             \
      T rival = x[i * stride], holder = x[best * stride];                         \
      if (holder == holder && (rival beats holder || rival != rival)) best = i;   \
    }                                                                             \
    return best;                                                                  \
  }
LOCATE(argmax, >)
LOCATE(argmin, <)

// A tile of the result, ROWS by VECTORS, is as much as the registers hold.
#if defined(__AVX512F__)
constexpr long LANES = 16, VECTORS = 4, ROWS = 6;
#define ZIP(i) i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, i + 5, i + 21, i + 6, i + 22, i + 7, i + 23
#elif defined(__AVX__)
constexpr long LANES = 8, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#else
constexpr long LANES = 4, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 4, i + 1, i + 5
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define UNROLLED _Pragma("GCC unroll 16") for

// Interleaves half of a with half of b, starting from lane i.
#ifdef __clang__
#define INTERLEAVE(a, b, i) __builtin_shufflevector(a, b, ZIP(i))
#else
typedef int Lanes __attribute__((vector_size(4 * LANES)));
#define INTERLEAVE(a, b, i) __builtin_shuffle(a, b, Lanes{ZIP(i)})
#endif

// Transposes ROWS_GIVEN rows of LANES numbers in registers, as log2(LANES) rounds of interleaving.
template <long ROWS_GIVEN>
NOINLINE void transpose(const float *from, long from_row, float *to, long to_row) {
  Vector rows[LANES] = {}, next[LANES];
  UNROLLED(long i = 0; i < ROWS_GIVEN; i++) rows[i] = *(const Vector *)(from + i * from_row);
  UNROLLED(long round = 0; round < __builtin_ctz(LANES); round++) {
    UNROLLED(long i = 0; i < LANES / 2; i++) {
      next[2 * i] = INTERLEAVE(rows[i], rows[i + LANES / 2], 0);
      next[2 * i + 1] = INTERLEAVE(rows[i], rows[i + LANES / 2], LANES / 2);
    }
    UNROLLED(long i = 0; i < LANES; i++) rows[i] = next[i];
  }
  UNROLLED(long i = 0; i < LANES; i++) *(Vector *)(to + i * to_row) = rows[i];
}

// A long sum is taken in parts, or its later terms would be rounded away.
constexpr long LONG_SUM = 8192, PART = 1024;

template <long M, long N, long K, long A_ROW, long A_COLUMN, long C_ROW>
INLINE void tile(const float *a, const Vector *b, float *c) {
  constexpr long V = (N + LANES - 1) / LANES;
  Vector sum[M ? M : 1][V] = {};
  if constexpr (K <= LONG_SUM) {
    for (long k = 0; k < K; k++)
      UNROLLED(long m = 0; m < M; m++)
        UNROLLED(long v = 0; v < V; v++) sum[m][v] += a[m * A_ROW + k * A_COLUMN] * b[k * V + v];
  } else {
    for (long start = 0; start < K; start += PART) {
      Vector part[M ? M : 1][V] = {};
      for (long k = start; k < min_(start + PART, K); k++)
        UNROLLED(long m = 0; m < M; m++)
          UNROLLED(long v = 0; v < V; v++) part[m][v] += a[m * A_ROW + k * A_COLUMN] * b[k * V + v];
      UNROLLED(long m = 0; m < M; m++) UNROLLED(long v = 0; v < V; v++) sum[m][v] += part[m][v];
    }
  }
  UNROLLED(long m = 0; m < M; m++) {
    UNROLLED(long v = 0; v < N / LANES; v++) *(Vector *)(c + m * C_ROW + v * LANES) = sum[m][v];
    Vector last = sum[m][V - 1];
    __builtin_memcpy(c + m * C_ROW + N / LANES * LANES, &last, N % LANES * sizeof(float));
  }
}

// N columns of the result, from a copy of b's columns that is aligned, contiguous and padded to whole vectors.
template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW>
NOINLINE void panel(const float *__restrict a, const float *__restrict b, float *__restrict c) {
  constexpr long WIDTH = (N + LANES - 1) / LANES * LANES;
  alignas(64) static thread_local float packed[K * WIDTH];
  float *into = packed;
  asm("" : "+r"(into));  // or the compiler looks the thread's address up again inside the loops
  constexpr long TRANSPOSED = B_ROW == 1 && N > 1 ? K / LANES * LANES : 0, WHOLE = N / LANES * LANES;
  for (long k = 0; k < TRANSPOSED; k += LANES) {
    for (long n = 0; n < WHOLE; n += LANES) transpose<LANES>(b + k + n * B_COLUMN, B_COLUMN, into + k * WIDTH + n, WIDTH);
    if constexpr (WHOLE < N) transpose<N - WHOLE>(b + k + WHOLE * B_COLUMN, B_COLUMN, into + k * WIDTH + WHOLE, WIDTH);
  }
  for (long k = TRANSPOSED; k < K; k++) {
#pragma omp simd
    for (long n = 0; n < N; n++) into[k * WIDTH + n] = b[k * B_ROW + n * B_COLUMN];
  }
  constexpr long HEIGHT = WIDTH == LANES ? 8 : ROWS, DONE = M / HEIGHT * HEIGHT;
  for (long m = 0; m < DONE; m += HEIGHT)
    tile<HEIGHT, N, K, A_ROW, A_COLUMN, C_ROW>(a + m * A_ROW, (Vector *)into, c + m * C_ROW);
  tile<M - DONE, N, K, A_ROW, A_COLUMN, C_ROW>(a + DONE * A_ROW, (Vector *)into, c + DONE * C_ROW);
}

// c[M, N] = a[M, K] b[K, N], for any strides of a and b.
template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW, long C_COLUMN>
INLINE void product(const float *a, const float *b, float *c) {
  static_assert(C_COLUMN == 1 || N == 1, "the result's rows are contiguous");
  constexpr long WIDTH = LANES * VECTORS, DONE = N / WIDTH * WIDTH;
  if constexpr (DONE > 0)
    for (long n = 0; n < DONE; n += WIDTH)
      panel<M, WIDTH, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW>(a, b + n * B_COLUMN, c + n);
  if constexpr (DONE < N)
    panel<M, N - DONE, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW>(a, b + DONE * B_COLUMN, c + DONE);
}
