// Random draws from one of torch's generators. They take the same numbers from it as torch does, in the same order.

// How a CPU generator keeps its Mersenne Twister (Matsumoto and Nishimura, 1998). `generators.py` checks this.
constexpr long WORDS = 624, LAG = 397;
struct Generator {
  uint64_t seed;
  int32_t left;  // one more than the number of unused words
  bool is_seeded;
  uint32_t next, words[WORDS], padding;
  uint64_t spare_float;
  double spare_normal;
  bool has_spare_normal;
};
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));

template <class T> INLINE T twisted(T word, T following, T lagged) {
  T joined = (word & 0x80000000u) | (following & 0x7fffffffu);
  return lagged ^ (joined >> 1) ^ (following & 1 ? 0x9908b0dfu : 0u);
}

template <class T> INLINE T tempered(T y) {
  y ^= y >> 11;
  y ^= (y << 7) & 0x9d2c5680u;
  y ^= (y << 15) & 0xefc60000u;
  return y ^ (y >> 18);
}

// Renews COUNT words in place. The last vector overlaps the one before it, so its old words are read first.
template <long COUNT> INLINE void twist(uint32_t *words, const uint32_t *lagged) {
  constexpr long LAST = COUNT - LANES;
  Words last = *(Words *)(words + LAST), after_last = *(Words *)(words + LAST + 1);
  _Pragma("GCC unroll 4") for (long i = 0; i < LAST; i += LANES)
    *(Words *)(words + i) = twisted(*(Words *)(words + i), *(Words *)(words + i + 1), *(Words *)(lagged + i));
  *(Words *)(words + LAST) = twisted(last, after_last, *(Words *)(lagged + LAST));
}

NOINLINE void twist(Generator *g) {
  twist<WORDS - LAG>(g->words, g->words + LAG);
  twist<LAG - 1>(g->words + WORDS - LAG, g->words);
  g->words[WORDS - 1] = twisted(g->words[WORDS - 1], g->words[0], g->words[LAG - 1]);
  g->left = WORDS + 1, g->next = 0;
}

// Takes up to `count` untempered words, and sets `count` to how many there were.
INLINE const uint32_t *take(Generator *g, long &count) {
  if (g->left <= 1) twist(g);
  count = min_<long>(count, g->left - 1);
  g->left -= count, g->next += count;
  return g->words + g->next - count;
}

INLINE uint32_t random32(Generator *g) {
  long one = 1;
  return tempered(*take(g, one));
}

NOINLINE uint64_t random64(Generator *g) {
  uint64_t high = random32(g);
  return high << 32 | random32(g);
}

INLINE double uniform_double(uint64_t bits) { return int64_t(bits & ((1ull << 53) - 1)) * 0x1p-53; }
INLINE double uniform_double(Generator *g) { return uniform_double(random64(g)); }

INLINE void uniform(Generator *g, double *out, long size) {
  for (long i = 0; i < size; i++) out[i] = uniform_double(g);
}

NOINLINE void uniform(Generator *g, float *__restrict out, long size) {
  for (long count; (count = size); out += count, size -= count) {
    const uint32_t *words = take(g, count);
#pragma omp simd
    for (long i = 0; i < count; i++) out[i] = int32_t(tempered(words[i]) & 0xffffff) * 0x1p-24f;
  }
}

// Each outcome compares a uniform double, which takes two words, with p. The first word nearly always decides.
NOINLINE void bernoulli(Generator *g, float *__restrict out, long size, double p) {
  const int32_t edge = p * 0x1p21;
  while (size) {
    long count = min_<long>(size, (g->left > 1 ? g->left - 1 : WORDS) / 2);
    if (!count) {
      *out++ = uniform_double(g) < p, size--;
      continue;
    }
    long pairs = 2 * count;
    const uint32_t *words = take(g, pairs);
    auto exactly = [&](long i) {
      out[i] = uniform_double(uint64_t(tempered(words[2 * i])) << 32 | tempered(words[2 * i + 1])) < p;
    };
    Integers on_edge = {};
    auto by_first_words = [&](long i) {
      Words first = (Words)even_lanes(*(Vector *)(words + 2 * i), *(Vector *)(words + 2 * i + LANES));
      Integers high = (Integers)tempered(first) & 0x1fffff;
      *(Vector *)(out + i) = high < edge ? Vector{} + 1 : Vector{};
      on_edge |= high == edge;
    };
    bool is_decided = count >= LANES;
    if (is_decided) {
      _Pragma("GCC unroll 2") for (long i = 0; i + LANES < count; i += LANES) by_first_words(i);
      by_first_words(count - LANES);
      is_decided = !across_lanes(on_edge, [](Integers a, Integers b) { return a | b; })[0];
    }
    if (!is_decided)
      for (long i = 0; i < count; i++) exactly(i);
    out += count, size -= count;
  }
}

// The method of Box and Muller gives two numbers, and the generator keeps the second.
NOINLINE double normal_double(Generator *g) {
  g->has_spare_normal = !g->has_spare_normal;
  if (!g->has_spare_normal) return g->spare_normal;
  double angle = 2 * PI * uniform_double(g), radius = sqrt_(-2 * log1p_(-uniform_double(g)));
  g->spare_normal = radius * sin_(angle);
  return radius * cos_(angle);
}

template <class T> INLINE void normal_one_by_one(Generator *g, T *out, long size) {
  for (long i = 0; i < size; i++) out[i] = normal_double(g);
}

// The sine of 2 pi x, for x from -1/4 to 5/4.
INLINE double sine_of_turns(double x) { return sin_(2 * PI * x); }
INLINE float sine_of_turns(float x) {
  float a = float(2 * PI) * (x > 0.75f ? x - 1 : x > 0.25f ? 0.5f - x : x);
  return a * polynomial(a * a, 1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800);
}

// Sixteen uniform numbers become eight radii and eight angles.
template <class T> INLINE void box_muller(T *data) {
  T radii[16], turns[16];
  UNROLLED(long i = 0; i < 8; i++) radii[i] = radii[i + 8] = data[i];
  UNROLLED(long i = 0; i < 8; i++) turns[i] = data[i + 8] + T(0.25), turns[i + 8] = data[i + 8];
#pragma omp simd
  for (long i = 0; i < 16; i++) data[i] = sqrt_(-2 * log_(1 - radii[i])) * sine_of_turns(turns[i]);
}

template <class T> NOINLINE void normal_in_sixteens(Generator *g, T *out, long size) {
  uniform(g, out, size);
  for (long i = 0; i < size; i += 16) {
    if (i + 16 > size) uniform(g, out + (i = size - 16), 16);
    box_muller(out + i);
  }
}

// -log(1 - u). The second term restores what rounding 1 - u to a float lost.
template <class T> INLINE T exponential(double u) {
  T rest = 1 - u;
  return -(log_(rest) + T(1 - u - rest) / rest);
}

INLINE void integers(Generator *g, int64_t *out, long size, uint64_t range) {
  for (long i = 0; i < size; i++) out[i] = (range < 1 << 28 ? random32(g) : random64(g)) % range;
}

INLINE void permutation(Generator *g, int64_t *out, long size) {
  for (long i = 0; i < size; i++) out[i] = i;
  for (long i = 0; i < size - 1; i++) {
    int64_t &other = out[i + random32(g) % uint32_t(size - i)], own = out[i];
    out[i] = other, other = own;
  }
}

// Marsaglia and Tsang (2000). Each concentration is replaced by its draw.
NOINLINE void gamma(Generator *g, double *values, long size) {
  for (long i = 0; i < size; i++) {
    double &value = values[i], scale = 1;
    if (value == 0) continue;
    if (value < 1) scale = pow_(1 - uniform_double(g), 1 / value), value += 1;
    double d = value - 1.f / 3, c = 1 / sqrt_(9 * d), x, v, u;
    do {
      do x = normal_double(g), v = 1 + c * x;
      while (v <= 0);
      v = v * v * v, u = 1 - uniform_double(g);
    } while (u >= 1 - 0.0331f * x * x * x * x && log_(u) >= x * x / 2 + d * (1 - v + log_(v)));
    value = scale * d * v;
  }
}
