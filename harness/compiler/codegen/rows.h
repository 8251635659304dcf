// Operations along one axis.

// As in torch, floats are accumulated as doubles.
#define SCAN(name, start, operator)                                                                      \
  template <class Out, class T> INLINE void name(Out *out, long out_stride, const T *x, long size, long stride) { \
    decltype(wide(Out())) total = start;                                                                 \
    for (long i = 0; i < size; i++) out[i * out_stride] = total operator Out(x[i * stride]);             \
  }
template <class T> T wide(T);
double wide(float);
SCAN(cumsum, 0, +=)
SCAN(cumprod, 1, *=)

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

// An integer that orders as the number does, with every NaN last.
template <class T> INLINE int64_t sort_key(T x) { return x; }
INLINE int32_t sort_key(float x) {
  int32_t bits = x != x ? INT32_MAX : x == 0 ? 0 : bit_cast<int32_t>(x);
  return bits < 0 ? bits ^ INT32_MAX : bits;
}
INLINE int64_t sort_key(double x) {
  int64_t bits = x != x ? INT64_MAX : x == 0 ? 0 : bit_cast<int64_t>(x);
  return bits < 0 ? bits ^ INT64_MAX : bits;
}

constexpr long LONGEST_COUNTED = 512;

// The indices that sort x, with ties in their own order.
template <long SIZE, long STRIDE, long OUT_STRIDE, bool DESCENDING, class T>
NOINLINE void argsort(int64_t *__restrict out, const T *__restrict x) {
  auto key = [x](long i) { return DESCENDING ? ~sort_key(x[i * STRIDE]) : sort_key(x[i * STRIDE]); };
  if constexpr (SIZE <= LONGEST_COUNTED) {
    // Counting what comes before each number has no branch to mispredict.
    typedef decltype(key(0)) Key;
    typedef Key Keys __attribute__((vector_size(sizeof(Vector))));
    constexpr long WIDTH = sizeof(Keys) / sizeof(Key);
    Key keys[SIZE + WIDTH] = {};
    for (long i = 0; i < SIZE; i++) keys[i] = key(i);
    for (long start = 0; start < SIZE; start += WIDTH) {
      Keys own, place, rank = {};
      __builtin_memcpy(&own, keys + start, sizeof own);
      for (long lane = 0; lane < WIDTH; lane++) place[lane] = start + lane;
      long end = min_(start + WIDTH, SIZE);
      for (long i = 0; i < start; i++) rank -= keys[i] <= own;
      for (long i = start; i < end; i++) rank -= (keys[i] < own) | ((keys[i] == own) & (Key(i) < place));
      for (long i = end; i < SIZE; i++) rank -= keys[i] < own;
      for (long i = start; i < end; i++) out[rank[i - start] * OUT_STRIDE] = i;
    }
  } else {  // heapsort
    auto at = [out](long i) -> int64_t & { return out[i * OUT_STRIDE]; };
    auto is_before = [key](long i, long j) { return key(i) < key(j) || (key(i) == key(j) && i < j); };
    auto sift = [&](long hole, long end, int64_t index) {
      for (long child; (child = 2 * hole + 1) < end; hole = child) {
        child += child + 1 < end && is_before(at(child), at(child + 1));
        if (!is_before(index, at(child))) break;
        at(hole) = at(child);
      }
      at(hole) = index;
    };
    for (long i = SIZE - 1; i >= 0; i--) sift(i, SIZE, i);
    for (long end = SIZE - 1; end > 0; end--) {
      int64_t displaced = at(end);
      at(end) = at(0);
      sift(0, end, displaced);
    }
  }
}
