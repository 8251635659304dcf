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
#elif defined(__AVX__)
constexpr long LANES = 8, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14
#else
constexpr long LANES = 4, VECTORS = 2, ROWS = 6;
#define ZIP(i) i, i + 4, i + 1, i + 5
#define EVENS 0, 2, 4, 6
#endif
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
#define EVEN_LANES(a, b) SHUFFLE(a, b, EVENS)

// Combines all the lanes, and leaves the result in each of them.
template <class V, class Combine> INLINE V across_lanes(V x, Combine combine) {
  UNROLLED(long round = 0; round < __builtin_ctz(LANES); round++)
    x = combine(INTERLEAVE(x, x, 0), INTERLEAVE(x, x, LANES / 2));
  return x;
}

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
