// Convolutions, as matrix products that find the windows of an image through tables of offsets.

// One axis of a copy: its length, and its strides where it is read and where it is written.
template <long SIZE_, long FROM_, long TO_> struct Axis {
  static constexpr long SIZE = SIZE_, FROM = FROM_, TO = TO_;
};

struct Unchanged {
  float operator()(float x) const { return x; }
};

// Whether two axes trade places, and are long enough to be transposed in registers.
template <class Convert, class... Axes> constexpr bool IS_TRANSPOSITION = false;
template <class Outer, class Inner>
constexpr bool IS_TRANSPOSITION<Unchanged, Outer, Inner> =
    Outer::FROM == 1 && Inner::TO == 1 && Outer::SIZE >= LANES && Inner::SIZE >= LANES;

// A last square overlaps the one before it.
template <class Outer, class Inner> INLINE void transpose_axes(const float *from, float *to) {
  for (long row = 0; row < Outer::SIZE; row += LANES)
    for (long column = 0; column < Inner::SIZE; column += LANES) {
      long i = min_(row, Outer::SIZE - LANES), j = min_(column, Inner::SIZE - LANES);
      transpose<LANES>(from + i + j * Inner::FROM, Inner::FROM, to + i * Outer::TO + j, Outer::TO);
    }
}

template <class First, class... Rest, class T, class Convert>
INLINE void copy_along(const T *__restrict from, float *__restrict to, Convert convert) {
  if constexpr (IS_TRANSPOSITION<Convert, First, Rest...>) {
    transpose_axes<First, Rest...>(from, to);
  } else if constexpr (sizeof...(Rest) > 0) {
    for (long i = 0; i < First::SIZE; i++) copy_along<Rest...>(from + i * First::FROM, to + i * First::TO, convert);
  } else {
#pragma omp simd
    for (long i = 0; i < First::SIZE; i++) to[i * First::TO] = convert(from[i * First::FROM]);
  }
}

template <class... Axes, class T, class Convert = Unchanged>
NOINLINE void rearrange(const T *__restrict from, float *__restrict to, Convert convert = {}) {
  copy_along<Axes...>(from, to, convert);
}

// Where each element of a view with three axes lies.
template <long N0, long N1, long N2, long S0, long S1, long S2> NOINLINE void list_offsets(int64_t *offsets) {
  for (long i = 0; i < N0; i++)
    for (long j = 0; j < N1; j++)
      for (long k = 0; k < N2; k++) *offsets++ = i * S0 + j * S1 + k * S2;
}

// A matrix whose element (m, k) is at[rows[m] + columns[k]], such as an image with a row for each window.
struct Windows {
  const float *at;
  const int64_t *rows, *columns;
};

// A matrix whose row m starts at at[rows[m]]. Its rows may overlap.
struct Rows {
  float *at;
  const int64_t *rows;
};

template <long M, long N, long B_ROW>
NOINLINE void windows_tile(Windows const &a, const float *b, Rows const &c, long first, long terms, const float *bias) {
  constexpr long V = (N + LANES - 1) / LANES;
  const float *rows[M];
  const int64_t *columns = a.columns;
  Vector sums[M][V] = {};
  UNROLLED(long m = 0; m < M; m++) rows[m] = a.at + a.rows[first + m];
#pragma GCC unroll 2
  for (long k = 0; k < terms; k++, b += B_ROW)
    UNROLLED(long m = 0; m < M; m++)
      UNROLLED(long v = 0; v < V; v++) sums[m][v] += rows[m][columns[k]] * load<LANES>(b + v * LANES);
  float *const start = c.at;
  const int64_t *const places = c.rows + first;
  UNROLLED(long m = 0; m < M; m++) {
    float *to = start + places[m];
    const float *before = bias ? bias : to;
    UNROLLED(long v = 0; v < N / LANES; v++) *(Vector *)(to + v * LANES) = sums[m][v] + load<LANES>(before + v * LANES);
    Vector last = sums[m][V - 1];
    for (long n = N / LANES * LANES; n < N; n++) to[n] = last[n % LANES] + before[n];
  }
}

template <long M, long N, long B_ROW>
INLINE void windows_panel(Windows a, const float *b, Rows c, long terms, const float *bias) {
  constexpr long HEIGHT = N <= LANES ? 8 : ROWS, DONE = M / HEIGHT * HEIGHT;
  for (long m = 0; m < DONE; m += HEIGHT) windows_tile<HEIGHT, N, B_ROW>(a, b, c, m, terms, bias);
  if constexpr (DONE < M) windows_tile<M - DONE, N, B_ROW>(a, b, c, DONE, terms, bias);
}

// So many rows of a panel of b stay in the first cache. Summing in parts also loses less to rounding.
constexpr long MOST_TERMS = 288;

// c[M, N] = a[M, K] b[K, N] + bias[N], or with no bias, c += a b. It reads up to a vector past the end of b.
template <long M, long N, long K> NOINLINE void windows_product(Windows a, const float *b, Rows c, const float *bias) {
  constexpr long PARTS = (K + MOST_TERMS - 1) / MOST_TERMS, TERMS = (K + PARTS - 1) / PARTS;
  constexpr long WIDTH = LANES * VECTORS, DONE = N / WIDTH * WIDTH;
  for (long k = 0; k < K; k += TERMS, a.columns += TERMS, b += TERMS * N, bias = nullptr) {
    long terms = min_(TERMS, K - k);
    if constexpr (DONE > 0)
      for (long n = 0; n < DONE; n += WIDTH)
        windows_panel<M, WIDTH, N>(a, b + n, {c.at + n, c.rows}, terms, bias ? bias + n : bias);
    if constexpr (DONE < N) windows_panel<M, N - DONE, N>(a, b + DONE, {c.at + DONE, c.rows}, terms, bias ? bias + DONE : bias);
  }
}

// totals[N] += the sum of the rows of b[M, N]. It reads up to a vector past the end of b.
template <long M, long N> NOINLINE void add_rows(const float *__restrict b, float *__restrict totals) {
  constexpr long CHAINS = 4, DONE = M / CHAINS * CHAINS;
  for (long n = 0; n < N; n += LANES) {
    Vector sums[CHAINS] = {};
    for (long m = 0; m < DONE; m += CHAINS) UNROLLED(long i = 0; i < CHAINS; i++) sums[i] += load<LANES>(b + (m + i) * N + n);
    for (long m = DONE; m < M; m++) sums[0] += load<LANES>(b + m * N + n);
    Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (long lane = 0; lane < min_(LANES, N - n); lane++) totals[n + lane] += sum[lane];
  }
}
