// Matrix products.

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

// to[COLUMNS, LINES] = from[LINES, COLUMNS], where both are multiples of 16, which fill a line of the cache.
template <long LINES, long COLUMNS, long FROM_ROW> NOINLINE void transpose_matrix(const float *from, float *to) {
  for (long start = 0; start < LINES; start += 16)
    for (long j = 0; j < COLUMNS; j += LANES)
      for (long i = start; i < start + 16; i += LANES) transpose<LANES>(from + i * FROM_ROW + j, FROM_ROW, to + j * LINES + i, LINES);
}

// An epilogue changes the sums before they are stored. `of` takes the COUNT sums from row m and column n on.
struct Identity {
  Identity from(long, long) const { return {}; }
  template <long COUNT> Vector of(Vector sums, long, long) const { return sums; }
};
#define EPILOGUE(Name, ...)                                                      \
  struct Name {                                                                  \
    const float *operand;                                                        \
    long row;                                                                    \
    Name from(long m, long n) const { return {operand + m * row + n, row}; }     \
    template <long COUNT> Vector of(Vector sums, long m, long n) const {         \
      const Vector given = load<COUNT>(operand + m * row + n), zero = {};        \
      return __VA_ARGS__;                                                        \
    }                                                                            \
  };
EPILOGUE(Bias, sums + given)
EPILOGUE(BiasRelu, sums + given < zero ? zero : sums + given)
EPILOGUE(ReluBackward, given <= zero ? zero : sums)

// A long sum is taken in parts, or its later terms would be rounded away.
constexpr long LONG_SUM = 8192, PART = 1024;

template <long M, long N, long K, long A_ROW, long A_COLUMN, long C_ROW, class Epilogue>
INLINE void tile(const float *a, const Vector *b, float *c, Epilogue epilogue) {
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
    UNROLLED(long v = 0; v < N / LANES; v++)
      *(Vector *)(c + m * C_ROW + v * LANES) = epilogue.template of<LANES>(sum[m][v], m, v * LANES);
    Vector last = epilogue.template of<N % LANES>(sum[m][V - 1], m, N / LANES * LANES);
    __builtin_memcpy(c + m * C_ROW + N / LANES * LANES, &last, N % LANES * sizeof(float));
  }
}

// N columns of the result, from a copy of b's columns that is aligned, contiguous and padded to whole vectors.
template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW, class Epilogue>
NOINLINE void panel(const float *__restrict a, const float *__restrict b, float *__restrict c, Epilogue epilogue) {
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
    tile<HEIGHT, N, K, A_ROW, A_COLUMN, C_ROW>(a + m * A_ROW, (Vector *)into, c + m * C_ROW, epilogue.from(m, 0));
  tile<M - DONE, N, K, A_ROW, A_COLUMN, C_ROW>(a + DONE * A_ROW, (Vector *)into, c + DONE * C_ROW, epilogue.from(DONE, 0));
}

// The dot products of x with N <= LANES rows of w.
template <long N, long K, long W_ROW> INLINE Vector dots(const float *x, const float *w) {
  Vector sums[LANES] = {};
  constexpr long WHOLE = K / LANES * LANES;
  for (long k = 0; k < WHOLE; k += LANES)
    UNROLLED(long n = 0; n < N; n++) sums[n] += load<LANES>(x + k) * load<LANES>(w + n * W_ROW + k);
  if constexpr (WHOLE < K)
    UNROLLED(long n = 0; n < N; n++) sums[n] += load<K - WHOLE>(x + WHOLE) * load<K - WHOLE>(w + n * W_ROW + WHOLE);
  // Each round halves the number of vectors, and the lanes that each row has in them.
  UNROLLED(long round = 1; round <= __builtin_ctz(LANES); round++) {
    const long half = LANES >> round;
    UNROLLED(long i = 0; i < half; i++)
      sums[i] = INTERLEAVE(sums[i], sums[i + half], 0) + INTERLEAVE(sums[i], sums[i + half], LANES / 2);
  }
  return sums[0];
}

template <long COUNT, long STRIDE> INLINE void store(float *to, Vector values) {
  if constexpr (STRIDE == 1) __builtin_memcpy(to, &values, COUNT * sizeof(float));
  else UNROLLED(long i = 0; i < COUNT; i++) to[i * STRIDE] = values[i];
}

// y[N] = w[N, K] x[K], where x and the rows of w are contiguous.
template <long N, long K, long W_ROW, long Y_STRIDE>
NOINLINE void matrix_vector(const float *__restrict w, const float *__restrict x, float *__restrict y) {
  constexpr long WHOLE = N / LANES * LANES;
  for (long n = 0; n < WHOLE; n += LANES) store<LANES, Y_STRIDE>(y + n * Y_STRIDE, dots<LANES, K, W_ROW>(x, w + n * W_ROW));
  if constexpr (WHOLE < N) store<N - WHOLE, Y_STRIDE>(y + WHOLE * Y_STRIDE, dots<N - WHOLE, K, W_ROW>(x, w + WHOLE * W_ROW));
}

// y[N] = x[K] w[K, N], where the rows of w are contiguous.
template <long N, long K, long X_STRIDE, long W_ROW, long Y_STRIDE>
NOINLINE void vector_matrix(const float *__restrict x, const float *__restrict w, float *__restrict y) {
  constexpr long WIDTH = 8 * LANES;
  if constexpr (N > WIDTH) {
    for (long n = 0; n + WIDTH <= N; n += WIDTH) vector_matrix<WIDTH, K, X_STRIDE, W_ROW, Y_STRIDE>(x, w + n, y + n * Y_STRIDE);
    constexpr long DONE = N / WIDTH * WIDTH;
    if constexpr (DONE < N) vector_matrix<N - DONE, K, X_STRIDE, W_ROW, Y_STRIDE>(x, w + DONE, y + DONE * Y_STRIDE);
  } else {
    constexpr long V = N / LANES, REST = N % LANES;
    Vector sums[V + 1] = {};
    for (long k = 0; k < K; k++) {
      UNROLLED(long v = 0; v < V; v++) sums[v] += x[k * X_STRIDE] * load<LANES>(w + k * W_ROW + v * LANES);
      if constexpr (REST > 0) sums[V] += x[k * X_STRIDE] * load<REST>(w + k * W_ROW + V * LANES);
    }
    UNROLLED(long v = 0; v < V; v++) store<LANES, Y_STRIDE>(y + v * LANES * Y_STRIDE, sums[v]);
    store<REST, Y_STRIDE>(y + V * LANES * Y_STRIDE, sums[V]);
  }
}

// c[M, N] = a[M, K] w[N, K]^T. The loads are volatile, or GCC would repeat them for each use.
template <long M, long N, long K, long A_ROW, long W_ROW, long C_ROW>
NOINLINE void tile_of_dots(const float *a, const float *w, float *c) {
  constexpr long WHOLE = K / LANES * LANES;
  Vector sum[M][N] = {}, weights[N];
  for (long k = 0; k < WHOLE; k += LANES) {
    UNROLLED(long n = 0; n < N; n++) weights[n] = *(const volatile Vector *)(w + n * W_ROW + k);
    UNROLLED(long m = 0; m < M; m++) {
      const Vector inputs = *(const volatile Vector *)(a + m * A_ROW + k);
      UNROLLED(long n = 0; n < N; n++) sum[m][n] += inputs * weights[n];
    }
  }
  UNROLLED(long m = 0; m < M; m++) UNROLLED(long n = 0; n < N; n++) {
    if constexpr (WHOLE < K) sum[m][n] += load<K - WHOLE>(a + m * A_ROW + WHOLE) * load<K - WHOLE>(w + n * W_ROW + WHOLE);
    c[m * C_ROW + n] = sum_of_lanes(sum[m][n]);
  }
}

template <long M, long N, long K, long A_ROW, long W_ROW, long C_ROW>
INLINE void panel_of_dots(const float *a, const float *w, float *c) {
  constexpr long HEIGHT = 4, DONE = M / HEIGHT * HEIGHT;
  for (long m = 0; m < DONE; m += HEIGHT) tile_of_dots<HEIGHT, N, K, A_ROW, W_ROW, C_ROW>(a + m * A_ROW, w, c + m * C_ROW);
  if constexpr (DONE < M) tile_of_dots<M - DONE, N, K, A_ROW, W_ROW, C_ROW>(a + DONE * A_ROW, w, c + DONE * C_ROW);
}

// A wide layer on a few inputs, as when actors share a CNN. Packing its weights would take as long as the product.
template <long M, long N, long K, long A_ROW, long W_ROW, long C_ROW, class Epilogue>
NOINLINE void long_dots(const float *a, const float *w, float *c, Epilogue epilogue) {
  constexpr long WIDTH = 3, DONE = N / WIDTH * WIDTH;
  for (long n = 0; n < DONE; n += WIDTH) panel_of_dots<M, WIDTH, K, A_ROW, W_ROW, C_ROW>(a, w + n * W_ROW, c + n);
  if constexpr (DONE < N) panel_of_dots<M, N - DONE, K, A_ROW, W_ROW, C_ROW>(a, w + DONE * W_ROW, c + DONE);
  for (long m = 0; m < M; m++, c += C_ROW) {
    BY_VECTOR(N, (store<count, 1>(c + start, epilogue.template of<count>(load<count>(c + start), m, start)));)
  }
}

// With no more rows or columns than this, a product is taken one of them at a time, since packing would not pay.
constexpr long FEW = 4;

// c[M, N] = epilogue(a[M, K] b[K, N]), for any strides of a and b.
template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW, long C_COLUMN, class Epilogue>
INLINE void product(const float *a, const float *b, float *c, Epilogue epilogue) {
  constexpr long WIDTH = LANES * VECTORS, DONE = N / WIDTH * WIDTH;
  if constexpr (M <= 16 && K >= 1024 && K <= LONG_SUM && A_COLUMN == 1 && B_ROW == 1) {
    long_dots<M, N, K, A_ROW, B_COLUMN, C_ROW>(a, b, c, epilogue);
  } else {
    if constexpr (DONE > 0)
      for (long n = 0; n < DONE; n += WIDTH)
        panel<M, WIDTH, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW>(a, b + n * B_COLUMN, c + n, epilogue.from(0, n));
    if constexpr (DONE < N)
      panel<M, N - DONE, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW>(a, b + DONE * B_COLUMN, c + DONE, epilogue.from(0, DONE));
  }
}

// Without an epilogue, a product with few rows or columns has kernels of its own.
template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW, long C_COLUMN>
INLINE void product(const float *a, const float *b, float *c) {
  static_assert(C_COLUMN == 1 || N == 1, "the result's rows are contiguous");
  constexpr bool ARE_DOTS = K > 1 && A_COLUMN == 1 && B_ROW == 1;
  if constexpr (M <= FEW && K <= LONG_SUM && ARE_DOTS) {
    for (long m = 0; m < M; m++) matrix_vector<N, K, B_COLUMN, 1>(b, a + m * A_ROW, c + m * C_ROW);
  } else if constexpr (M <= FEW && K <= LONG_SUM && B_COLUMN == 1) {
    for (long m = 0; m < M; m++) vector_matrix<N, K, A_COLUMN, B_ROW, 1>(a + m * A_ROW, b, c + m * C_ROW);
  } else if constexpr (N <= FEW && K <= LONG_SUM && K >= LANES && ARE_DOTS) {
    for (long n = 0; n < N; n++) matrix_vector<M, K, A_ROW, C_ROW>(a, b + n * B_COLUMN, c + n);
  } else if constexpr (N <= FEW && K <= LONG_SUM && M >= LANES && A_ROW == 1) {
    for (long n = 0; n < N; n++) vector_matrix<M, K, B_ROW, A_COLUMN, C_ROW>(b + n * B_COLUMN, a, c + n);
  } else {
    product<M, N, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW, C_COLUMN>(a, b, c, Identity{});
  }
}
