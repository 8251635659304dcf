// `topk` and the sort that is not stable. torch leaves the order of ties to the standard algorithms, and so do these.
// Only a function that needs it has this file, since they take long to include.
#include <algorithm>

enum Ranking { SORT, TOPK, UNSORTED_TOPK };

// The indices of the first K of x, in the order asked for.
template <Ranking KIND, long K, long SIZE, long STRIDE, long OUT_STRIDE, bool DESCENDING, class T>
NOINLINE void ranking(int64_t *__restrict out, const T *__restrict x) {
  auto key = [x](long i) { return DESCENDING ? ~sort_key(x[i * STRIDE]) : sort_key(x[i * STRIDE]); };
  constexpr bool ARE_FEW = K * 64 <= SIZE;
  if constexpr (KIND != UNSORTED_TOPK && !ARE_FEW && SIZE <= LONGEST_COUNTED) {  // which is faster, if nothing ties
    int64_t order[SIZE];
    argsort<SIZE, STRIDE, 1, DESCENDING>(order, x);
    bool has_ties = false;
    for (long i = 1; i < min_(K + 1, SIZE); i++) has_ties |= key(order[i - 1]) == key(order[i]);
    for (long i = 0; i < K; i++) out[i * OUT_STRIDE] = order[i];
    if (!has_ties) return;
  }
  struct Entry { decltype(key(0)) rank; int64_t index; };
  static thread_local Entry entries[SIZE];
  for (long i = 0; i < SIZE; i++) entries[i] = {key(i), i};
  auto is_before = [](const Entry &a, const Entry &b) { return a.rank < b.rank; };
  if constexpr (KIND == SORT) std::sort(entries, entries + SIZE, is_before);
  else if constexpr (ARE_FEW) std::partial_sort(entries, entries + K, entries + SIZE, is_before);
  else {
    std::nth_element(entries, entries + K - 1, entries + SIZE, is_before);
    if constexpr (KIND == TOPK) std::sort(entries, entries + K - 1, is_before);
  }
  for (long i = 0; i < K; i++) out[i * OUT_STRIDE] = entries[i].index;
}
