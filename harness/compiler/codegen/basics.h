// What all kernels share. They include almost nothing, since headers would cost more time than the code.
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))

// What `run` returns: 0, or the number of the first error. The call goes on, without touching memory out of bounds.
static thread_local int status;
enum { BAD_INDEX = 1, DIVISION_BY_ZERO };
static __attribute__((noinline, cold)) int fail(int error) {
  if (!status) status = error;
  return 0;
}
INLINE int64_t checked(int64_t index, int64_t size) { return 0 <= index && index < size ? index : fail(BAD_INDEX); }

// A tile of the result, ROWS by VECTORS, is as much as the registers hold.
#if defined(__AVX512F__)
constexpr long LANES = 16, VECTORS = 4, ROWS = 6;
#define ZIP(i) i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, i + 5, i + 21, i + 6, i + 22, i + 7, i + 23
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define SWAP(d) SWAP_FOUR(0, d), SWAP_FOUR(4, d), SWAP_FOUR(8, d), SWAP_FOUR(12, d)
#elif defined(__AVX__)
constexpr long LANES = 8, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14
#define SWAP(d) SWAP_FOUR(0, d), SWAP_FOUR(4, d)
#else
constexpr long LANES = 4, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 4, i + 1, i + 5
#define EVENS 0, 2, 4, 6
#define SWAP(d) SWAP_FOUR(0, d)
#endif
#define SWAP_FOUR(i, d) i ^ d, (i + 1) ^ d, (i + 2) ^ d, (i + 3) ^ d
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define UNROLLED _Pragma("GCC unroll 16") for

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int Lanes __attribute__((vector_size(4 * LANES)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Lanes{__VA_ARGS__})
#endif
// Interleaves half of a with half of b, starting from lane i.
#define INTERLEAVE(a, b, i) SHUFFLE(a, b, ZIP(i))

INLINE Vector even_lanes(Vector a, Vector b) {
#if defined(__AVX2__) && !defined(__AVX512F__)  // where GCC would choose two slow permutations
  typedef double Pairs __attribute__((vector_size(32)));
  return (Vector)__builtin_ia32_permdf256((Pairs)__builtin_ia32_shufps256(a, b, 0x88), 0xd8);
#else
  return SHUFFLE(a, b, EVENS);
#endif
}

// Combines all the lanes, and leaves the result in each of them.
template <long DISTANCE = LANES / 2, class V, class Combine> INLINE V across_lanes(V x, Combine combine) {
  if constexpr (DISTANCE == 0) return x;
  else return across_lanes<DISTANCE / 2>(combine(x, SHUFFLE(x, x, SWAP(DISTANCE))), combine);
}
INLINE float sum_of_lanes(Vector x) { return across_lanes(x, [](Vector a, Vector b) { return a + b; })[0]; }

// Runs the statements for each stretch of `count` elements from `start` on: whole vectors, and then what is left.
#define BY_VECTOR(size, ...)                                                                         \
  for (long start = 0; start < size / LANES * LANES; start += LANES) { constexpr long count = LANES; __VA_ARGS__ } \
  if constexpr (constexpr long count = size % LANES, start = size - count; count > 0) { __VA_ARGS__ }
#define EACH_LANE _Pragma("omp simd") for (long lane = 0; lane < count; lane++)

template <class To, class From> INLINE To bit_cast(From x) { return __builtin_bit_cast(To, x); }

// The first COUNT numbers and then zeros, without touching the memory after them.
template <long COUNT> INLINE Vector load(const float *from) {
  if constexpr (COUNT >= LANES) return *(const Vector *)from;
  Vector first = {};
#if defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, first, (1 << COUNT % LANES) - 1);
#else
  UNROLLED(long i = 0; i < COUNT % LANES; i++) first[i] = from[i];
  return first;
#endif
}
