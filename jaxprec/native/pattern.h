// Sparse patterns by rows, and the elimination tree.
#pragma once

#include <cstdint>
#include <memory>
#include <numeric>
#include <vector>

namespace jaxprec {

// A matrix in compressed columns.
struct Csc {
  const int32_t *start, *row;
  double* value;
};

// Items sorted into n rows. `each(put)` must call put(row, item) for all of them, and is called twice.
template <class Item>
class Rows {
 public:
  template <class Each>
  Rows(int32_t n, Each each) : start(size_t(n) + 2) {
    each([&](int32_t row, Item) { ++start[row + 2]; });
    std::partial_sum(start.begin(), start.end(), start.begin());
    items.reset(new Item[start.back()]);
    each([&](int32_t row, Item item) { items[start[row + 1]++] = item; });
  }
  int32_t size() const { return start.size() - 2; }
  Item* begin(int32_t row) const { return items.get() + start[row]; }
  Item* end(int32_t row) const { return items.get() + start[row + 1]; }

 private:
  std::vector<uint32_t> start;
  std::unique_ptr<Item[]> items;
};

// The elimination tree of a lower triangle's columns, rooted at n. A row depends only on its descendants.
inline std::vector<int32_t> Parents(const Rows<int32_t>& L) {
  std::vector<int32_t> parent(L.size(), L.size()), top(L.size());
  for (int32_t i = 0; i < L.size(); ++i) {
    top[i] = i;
    for (const int32_t *column = L.begin(i), *end = L.end(i); column < end; ++column)
      for (int32_t j = *column, above; (above = top[j]) != i; j = above) {
        top[j] = i;
        if (above == j) parent[j] = i;
      }
  }
  return parent;
}

}  // namespace jaxprec
