// A triangle's pattern, and its elimination tree.
#pragma once

#include <cstdint>
#include <vector>

namespace jaxprec {

struct Csr {
  int32_t n;
  const int32_t *start, *column;
  int32_t Length(int32_t row) const { return start[row + 1] - start[row]; }
  template <class F>
  void ForColumns(int32_t row, F f) const {
    for (const int32_t *j = column + start[row], *end = column + start[row + 1]; j < end; ++j) f(*j);
  }
};

// The elimination tree of a lower triangle, rooted at n. A row depends only on its descendants.
inline std::vector<int32_t> Parents(const Csr& L) {
  std::vector<int32_t> parent(L.n, L.n), top(L.n);
  for (int32_t i = 0; i < L.n; ++i) {
    top[i] = i;
    L.ForColumns(i, [&](int32_t j) {
      for (int32_t above; (above = top[j]) != i; j = above) {
        top[j] = i;
        if (above == j) parent[j] = i;
      }
    });
  }
  return parent;
}

}  // namespace jaxprec
