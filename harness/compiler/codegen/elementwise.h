// Functions of single numbers. Those that networks use most are plain arithmetic for floats, so that they vectorise.

#define FROM_LIBM(name)                                      \
  INLINE float name##_(float x) { return __builtin_##name##f(x); } \
  INLINE double name##_(double x) { return __builtin_##name(x); }
FROM_LIBM(acos) FROM_LIBM(acosh) FROM_LIBM(asin) FROM_LIBM(asinh) FROM_LIBM(atan) FROM_LIBM(atanh) FROM_LIBM(ceil)
FROM_LIBM(cos) FROM_LIBM(cosh) FROM_LIBM(erfc) FROM_LIBM(exp2) FROM_LIBM(floor) FROM_LIBM(lgamma) FROM_LIBM(log10)
FROM_LIBM(log2) FROM_LIBM(nearbyint) FROM_LIBM(sin) FROM_LIBM(sinh) FROM_LIBM(sqrt) FROM_LIBM(tan) FROM_LIBM(trunc)

constexpr double PI = 3.14159265358979323846;
constexpr float INFINITE = __builtin_inff(), NOT_A_NUMBER = __builtin_nanf("");

INLINE float atan2_(float y, float x) { return __builtin_atan2f(y, x); }
INLINE double atan2_(double y, double x) { return __builtin_atan2(y, x); }
INLINE float pow_(float x, float y) { return __builtin_powf(x, y); }
INLINE double pow_(double x, double y) { return __builtin_pow(x, y); }
INLINE bool not_(bool x) { return !x; }
template <class T> INLINE T not_(T x) { return ~x; }
template <class T> INLINE T abs_(T x) { return x < 0 ? -x : x; }
INLINE float abs_(float x) { return __builtin_fabsf(x); }
INLINE double abs_(double x) { return __builtin_fabs(x); }

// Unlike `?:` these load both sides, without which a loop over strided elements would branch on each.
template <class T> INLINE T where_(bool condition, T a, T b) { return condition ? a : b; }
template <class T> INLINE T zero_where(bool condition, T x) { return condition ? T(0) : x; }

// From the nearer end, as torch does, so that a weight of 1 gives the end exactly.
template <class T> INLINE T lerp_(T start, T end, T weight) {
  bool is_small = abs_(weight) < T(0.5);
  return (is_small ? start : end) + (is_small ? weight : weight - 1) * (end - start);
}

// As in torch, a NaN on either side is the result.
template <class T> INLINE T max_(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T min_(T a, T b) { return (a < b) | (a != a) ? a : b; }

// Plain arithmetic, so that it vectorises, within 2e-7 of the truth. A Pade approximant gives 2 tanh(|x| / 2) = p / q,
// and the double-angle formula the rest.
INLINE float tanh_(float x) {
  float a = abs_(x) > 9 ? 9 : abs_(x), s = a * a;
  float p = a * (1 + s * (1.f / 30 + s * (1.f / 4680 + s * (1.f / 3603600))));
  float q = 1 + s * (7.f / 60 + s * (1.f / 624 + s * (1.f / 205920 + s * (1.f / 518918400))));
  float y = p * q / (0.25f * p * p + q * q);
  return __builtin_copysignf(y > 1 ? 1 : y, x);
}
INLINE double tanh_(double x) { return __builtin_tanh(x); }

// Its coefficients come with the constant first.
template <class T> INLINE T polynomial(T, double last) { return last; }
template <class T, class... Rest> INLINE T polynomial(T x, double first, Rest... rest) {
  return T(first) + x * polynomial(x, rest...);
}

// The next five are within 3e-7 of the truth, relatively.
INLINE float expm1_near_zero(float x) {
  return x * polynomial(x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
}

// 2^n exp(r), for a small r. Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the lowest bits.
INLINE float exp_(float x) {
  float held = x > 89 ? 89 : x < -104 ? 0 : x, shifted = held * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  float r = held - n * 0.693359375f + n * 2.12194440e-4f;
  // 2^n is taken in two factors, since it need not be a float itself.
  uint32_t exponent = bit_cast<uint32_t>(shifted) - bit_cast<uint32_t>(0x1.8p23f) + 2 * 127, half = exponent >> 1;
  float y = (1 + expm1_near_zero(r)) * bit_cast<float>(half << 23) * bit_cast<float>((exponent - half) << 23);
  return x < -104 ? 0 : y;
}

INLINE float expm1_(float x) {
  float near = expm1_near_zero(x), far = exp_(x) - 1;
  return abs_(x) < 0.4f ? near : far;
}

// x = 2^n m with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
INLINE float log_(float x) {
  bool is_tiny = x < 0x1p-126f;
  uint32_t bits = bit_cast<uint32_t>(x * (is_tiny ? 0x1p23f : 1));
  int32_t n = int32_t(bits - bit_cast<uint32_t>(0.70710678f)) >> 23;
  float m = bit_cast<float>(bits - (uint32_t(n) << 23)), s = (m - 1) / (m + 1);
  float y = (n - (is_tiny ? 23.f : 0)) * 0.69314718f + s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
  y = x < INFINITE ? y : x;
  y = x == 0 ? -INFINITE : y;
  return x < 0 ? NOT_A_NUMBER : y;
}

// The second term restores what rounding 1 + x lost.
INLINE float log1p_(float x) {
  float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return log_(sum) + (lost == lost ? lost : 0);
}

// Taylor's series near zero, and beyond it formula 7.1.26 of Abramowitz and Stegun.
INLINE float erf_(float x) {
  float s = x * x, t = 1 / (1 + 0.3275911f * abs_(x));
  float near = 1.12837917f * x * polynomial(s, 1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320, 1. / 9360, -1. / 75600);
  float tail = t * polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429) * exp_(max_(-s, -30.f));
  return s < 0.6f ? near : __builtin_copysignf(1 - tail, x);
}

INLINE double exp_(double x) { return __builtin_exp(x); }
INLINE double expm1_(double x) { return __builtin_expm1(x); }
INLINE double log_(double x) { return __builtin_log(x); }
INLINE double log1p_(double x) { return __builtin_log1p(x); }
INLINE double erf_(double x) { return __builtin_erf(x); }

// The first two derivatives of log gamma: by reflection below zero, by recurrence up to 10, and then asymptotically.
static inline double digamma_(double x) {
  if (x == 0) return -1 / x;
  if (x < 0) return x == floor_(x) ? NOT_A_NUMBER : digamma_(1 - x) - PI / tan_(PI * (x - floor_(x)));
  double total = 0;
  for (; x < 10; x++) total -= 1 / x;
  double s = 1 / (x * x);
  return total + log_(x) - 0.5 / x - s * polynomial(s, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760);
}

static inline double trigamma_(double x) {
  if (x < 0) return pow_(PI / sin_(PI * x), 2.) - trigamma_(1 - x);
  double total = 0;
  for (; x < 10; x++) total += 1 / (x * x);
  double s = 1 / (x * x);
  return total + s / 2 + polynomial(s, 1, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730) / x;
}

// `fmod` has the sign of a, and `remainder` that of b. The processor would trap on the least integer over -1.
template <class T> INLINE T fmod_(T a, T b) { return b == 0 ? fail(DIVISION_BY_ZERO) : b == -1 ? 0 : a % b; }
INLINE float fmod_(float a, float b) { return __builtin_fmodf(a, b); }
INLINE double fmod_(double a, double b) { return __builtin_fmod(a, b); }
template <class T> INLINE T remainder_(T a, T b) {
  T rest = fmod_(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> INLINE T trunc_divide(T a, T b) {
  if constexpr (T(0.5) != 0) return trunc_(a / b);
  else return b == 0 ? fail(DIVISION_BY_ZERO) : b == -1 ? T(0 - uint64_t(a)) : a / b;
}
template <class T> INLINE T floor_divide(T a, T b) {
  T rest = fmod_(a, b), lower = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (T(0.5) != 0) return b == 0 ? a / b : nearbyint_((a - rest) / b - lower);
  else return trunc_divide(a, b) - lower;
}
template <class T> INLINE T pow_(T base, T exponent) {
  if (exponent < 0) return base == -1 ? 1 - 2 * (exponent & 1) : base == 1;
  uint64_t power = 1;
  for (uint64_t factor = base; exponent; exponent >>= 1, factor *= factor) power *= exponent & 1 ? factor : 1;
  return power;
}
template <class T> INLINE T shift_left(T a, T b) { return uint64_t(b) < 8 * sizeof(T) ? uint64_t(a) << b : 0; }
template <class T> INLINE T shift_right(T a, T b) { return uint64_t(b) < 8 * sizeof(T) ? a >> b : -(a < 0); }
