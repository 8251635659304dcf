// Products whose left factor has passed through a ReLU, forwards or backwards, so that much of it is zero.
//
// Zeros are skipped. The other terms are added in the same order as in `product`, so the result has the same bits,
// and the choice between the two changes nothing but the time.

#ifdef __AVX__
// A BLOCK by BLOCK piece of the right factor stays in the first-level cache while STRIP rows of the left one pass it.
constexpr long BLOCK = 64, BLOCK_VECTORS = BLOCK / LANES, STRIP = 256;

// For each mask of eight bits, the places of those that are set, a byte each.
struct SetBits {
  uint64_t places[256] = {};
  constexpr SetBits() {
    for (int mask = 1; mask < 256; mask++) places[mask] = places[mask & (mask - 1)] << 8 | __builtin_ctz(mask);
  }
};
static constexpr SetBits SET_BITS;

INLINE int nonzero_bits(const float *eight) {
  typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
  return __builtin_ia32_movmskps256((Eight)(*(const Eight *)eight != 0));
}

// Whether a sample of the contiguous lines is 40% zeros, from where skipping them pays.
NOINLINE bool is_sparse(const float *a, long lines, long stride, long length) {
  long nonzeros = 0, seen = 0;
  for (long line = 0; line < lines; line += lines / 16 | 1)
    for (long i = 0; i + 8 <= length; i += 8, seen += 8) nonzeros += __builtin_popcount(nonzero_bits(a + line * stride + i));
  return 5 * nonzeros < 3 * seen;
}

// The columns of one row that are not zero. They are written eight at a time.
struct Nonzeros {
  uint8_t count, columns[BLOCK + 7];
};

NOINLINE void find_nonzeros(const float *a, long a_row, long rows, long depth, Nonzeros *found) {
  for (long m = 0; m < rows; m++, a += a_row) {
    long count = 0, k = 0;
    for (uint64_t start = 0; k + 8 <= depth; k += 8, start += 0x0808080808080808) {
      const int mask = nonzero_bits(a + k);
      const uint64_t columns = SET_BITS.places[mask] + start;
      __builtin_memcpy(found[m].columns + count, &columns, sizeof columns);
      count += __builtin_popcount(mask);
    }
    for (; k < depth; k++) found[m].columns[count] = k, count += a[k] != 0;
    found[m].count = count;
  }
}

// Copies a matrix, whose rows or columns are contiguous, into rows that are BLOCK apart.
NOINLINE void pack(const float *__restrict from, long from_row, long from_column, long rows, long columns, float *__restrict to) {
  const long whole_columns = columns / LANES * LANES;
  long whole_rows = 0;
  if (from_column == 1) {
    for (; whole_rows < rows; whole_rows++)
      for (long j = 0; j < whole_columns; j += LANES)
        *(Vector *)(to + whole_rows * BLOCK + j) = load<LANES>(from + whole_rows * from_row + j);
  } else {
    whole_rows = rows / LANES * LANES;
    for (long j = 0; j < whole_columns; j += LANES)
      for (long i = 0; i < whole_rows; i += LANES) transpose<LANES>(from + i + j * from_column, from_column, to + i * BLOCK + j, BLOCK);
  }
  for (long i = whole_columns < columns ? 0 : whole_rows; i < rows; i++)
    for (long j = i < whole_rows ? whole_columns : 0; j < columns; j++) to[i * BLOCK + j] = from[i * from_row + j * from_column];
}

NOINLINE bool is_finite(const Vector *block, long depth) {
  Vector zeros[BLOCK_VECTORS] = {};
  for (long k = 0; k < depth; k++) UNROLLED(long v = 0; v < BLOCK_VECTORS; v++) zeros[v] += 0 * block[k * BLOCK_VECTORS + v];
  UNROLLED(long v = 1; v < BLOCK_VECTORS; v++) zeros[0] += zeros[v];
  return sum_of_lanes(zeros[0]) == 0;
}

// With ADDS, the sums go on from what is in c.
template <bool ADDS, class Epilogue>
NOINLINE void sparse_rows(const float *a, long a_row, const Nonzeros *nonzeros, long rows, const Vector *block, float *c, long c_row, Epilogue epilogue) {
  for (long m = 0; m < rows; m++, a += a_row, c += c_row) {
    Vector sum[BLOCK_VECTORS];
    UNROLLED(long v = 0; v < BLOCK_VECTORS; v++) sum[v] = ADDS ? load<LANES>(c + v * LANES) : Vector{};
    for (long i = 0, count = nonzeros[m].count; i < count; i++) {
      const long k = nonzeros[m].columns[i];
      UNROLLED(long v = 0; v < BLOCK_VECTORS; v++) sum[v] += a[k] * block[k * BLOCK_VECTORS + v];
    }
    UNROLLED(long v = 0; v < BLOCK_VECTORS; v++) *(Vector *)(c + v * LANES) = epilogue.template of<LANES>(sum[v], m, v * LANES);
  }
}

// The shapes are arguments, so that one copy serves all of a function's products and it builds quickly.
// It gives up if b is not finite, since zero times infinity is the NaN by which divergence shows.
template <class Epilogue>
NOINLINE bool by_blocks(long M, long N, long K, const float *a, long a_row, long a_column, const float *b, long b_row, long b_column, float *c, long c_row, Epilogue epilogue) {
  alignas(64) float block[BLOCK * BLOCK], packed[STRIP * BLOCK];
  Nonzeros nonzeros[STRIP];
  for (long m = 0; m < M; m += STRIP)
    for (long k = 0; k < K; k += BLOCK) {
      const long rows = min_(STRIP, M - m), depth = min_(BLOCK, K - k), left_row = a_column == 1 ? a_row : BLOCK;
      const float *left = a + m * a_row + k * a_column;
      if (a_column != 1) pack(left, a_row, a_column, rows, depth, packed), left = packed;
      find_nonzeros(left, left_row, rows, depth, nonzeros);
      for (long n = 0; n < N; n += BLOCK) {
        pack(b + k * b_row + n * b_column, b_row, b_column, depth, BLOCK, block);
        if (!is_finite((Vector *)block, depth)) return false;
        auto multiply = [&](auto finish) {
          auto kernel = k ? sparse_rows<true, decltype(finish)> : sparse_rows<false, decltype(finish)>;
          kernel(left, left_row, nonzeros, rows, (Vector *)block, c + m * c_row + n, c_row, finish);
        };
        if (k + depth < K) multiply(Identity{});
        else multiply(epilogue.from(m, n));
      }
    }
  return true;
}
#endif

template <long M, long N, long K, long A_ROW, long A_COLUMN, long B_ROW, long B_COLUMN, long C_ROW, long C_COLUMN, class Epilogue = Identity>
INLINE void sparse_product(const float *a, const float *b, float *c, Epilogue epilogue = {}) {
#ifdef __AVX__
  constexpr long DONE = N / BLOCK * BLOCK;
  if constexpr (DONE > 0 && K <= LONG_SUM && (A_ROW == 1 || A_COLUMN == 1) && (B_ROW == 1 || B_COLUMN == 1)) {
    if ((A_COLUMN == 1 ? is_sparse(a, M, A_ROW, K) : is_sparse(a, K, A_COLUMN, M)) &&
        by_blocks(M, DONE, K, a, A_ROW, A_COLUMN, b, B_ROW, B_COLUMN, c, C_ROW, epilogue)) {
      if constexpr (DONE < N)
        product<M, N - DONE, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW, C_COLUMN>(a, b + DONE * B_COLUMN, c + DONE, epilogue.from(0, DONE));
      return;
    }
  }
#endif
  product<M, N, K, A_ROW, A_COLUMN, B_ROW, B_COLUMN, C_ROW, C_COLUMN>(a, b, c, epilogue);
}
