// Lays a triangle out for sweep.h: orders its rows, cuts them into groups of four and the groups into tasks.
#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <vector>

#include "format.h"
#include "pattern.h"

namespace jaxprec {
namespace {

constexpr int32_t kWindow = 2048;  // rows are reordered only among this many neighbours, which stay in cache

// Sorts the rows into phases by the weight of their subtrees, and each phase into postorder. The subtrees of
// a phase are independent, so it can be cut into tasks after any of their roots. Returns the number of tasks.
int32_t Partition(const Csr& L, int32_t* order, int32_t* ends, int32_t* phases) {
  const std::vector<int32_t> parent = Parents(L);
  std::vector<int64_t> weight(L.n + 1);
  std::vector<int32_t> size(L.n + 1), next(L.n + 1), postorder(L.n);
  for (int32_t i = 0; i < L.n; ++i) {
    weight[parent[i]] += weight[i] += L.Length(i);
    size[parent[i]] += ++size[i];
  }
  next[L.n] = L.n;
  for (int32_t i = L.n; i--;) {
    postorder[next[i] = next[parent[i]] - 1] = i;
    next[parent[i]] -= size[i];
  }
  const int64_t total = weight[L.n], grain = std::max<int64_t>(total / 64, 20000);
  int32_t placed = 0, tasks = 0, phase = 0;
  for (int64_t low = 0, high = grain; low < total; low = high, high *= 3, ++phase) {
    int64_t load = 0;
    auto cut = [&] { ends[tasks] = placed, phases[tasks++] = phase, load = 0; };
    for (int32_t i : postorder) {
      if (weight[i] <= low || weight[i] > high) continue;
      order[placed++] = i, load += L.Length(i);
      if (load >= grain && weight[parent[i]] > high) cut();
    }
    if (load) cut();
  }
  return tasks;
}

// Appends to the two streams, which are zero beyond their ends. It only moves the values, as `Word`s.
template <class Word>
class Writer {
 public:
  Writer(const Csr& T, const Word* data, uint32_t* index, Word* value)
      : index(index), value(value), T(T), data(data), count(T.n), level(T.n) {}

  // Writes `rows`, which are in an order that solves the triangle.
  void Window(const int32_t* rows, int32_t size) {
    header = nullptr;
    FindUnits(rows, size);
    for (Unit& unit : units) {
      const int32_t* last = unit.rows + unit.size;
      for (auto* row = unit.rows; row < last; ++row)
        T.ForColumns(*row, [&](int32_t j) { unit.level = std::max(unit.level, level[j] + 1); });
      for (auto* row = unit.rows; row < last; ++row) level[*row] = unit.level;
    }
    // Rows of one level are independent. With equal lengths side by side they need no padding, and the
    // processor predicts where their loops end.
    auto key = [](const Unit& u) { return int64_t{u.level} << 40 | int64_t{u.size} << 32 | u.length; };
    std::stable_sort(units.begin(), units.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
    std::array<int32_t, kLanes> waiting;
    int lanes = 0;
    auto flush = [&] { Group(waiting.data(), lanes, kLanes + 1), lanes = 0; };
    for (const Unit& unit : units) {
      if (unit.size == 1) {
        waiting[lanes++] = *unit.rows;
        if (lanes == kLanes) flush();
        continue;
      }
      if (lanes && level[waiting[0]] < unit.level) flush();
      Group(unit.rows, kLanes, 2);
    }
    if (lanes) flush();
    for (int32_t i = 0; i < size; ++i) level[rows[i]] = 0;
  }

  uint32_t* index;
  Word* value;

 private:
  struct Unit {
    const int32_t* rows;
    int32_t size, length, level;
  };

  // Four successive rows with much the same columns are one unit; any other row is a unit by itself.
  void FindUnits(const int32_t* rows, int32_t size) {
    units.clear();
    int64_t entries = 0, distinct = 0;
    for (int32_t first = 0, last = 0; first < size;) {
      for (; last < std::min(size, first + kLanes); entries += T.Length(rows[last++]))
        T.ForColumns(rows[last], [&](int32_t j) { distinct += !count[j]++; });
      const bool alike = last - first == kLanes && entries >= 16 && entries >= 2 * distinct;
      units.push_back(
          {rows + first, alike ? kLanes : 1, alike ? int32_t(distinct) : T.Length(rows[first]), 0});
      for (const int32_t end = first + units.back().size; first < end; entries -= T.Length(rows[first++]))
        T.ForColumns(rows[first], [&](int32_t j) { distinct -= !--count[j]; });
    }
  }

  // Writes one group. A column is stored once if at least `sharers` of its rows have it.
  void Group(const int32_t* rows, int lanes, int sharers) {
    constexpr int32_t kInside = 2 * kLanes;  // counted from here, a row of the group never reaches `sharers`
    std::array<uint32_t, kLanes> alone = {};
    uint32_t shared = 0;
    for (int r = 0; r < lanes; ++r) count[rows[r]] = kInside;
    for (int r = 0; r < lanes; ++r)
      T.ForColumns(rows[r], [&](int32_t j) { shared += ++count[j] == sharers; });
    bool coupled = false;
    for (int r = 0; r < lanes; ++r) {
      uint32_t rare = 0;
      T.ForColumns(rows[r], [&](int32_t j) { rare += count[j] < sharers; });
      alone[r] = rare, coupled |= count[rows[r]] > kInside + 1;
    }
    // What the longest row has beyond the second longest is cheaper to store as if it were shared.
    std::sort(alone.begin(), alone.end());
    const uint32_t own = alone[kLanes - 2];
    shared += alone[kLanes - 1] - own;
    shared += shared % 2;

    if (!header || header[1] != (shared | coupled) || header[2] != own)
      header = index, index += kHeader, header[1] = shared | coupled, header[2] = own;
    ++header[0];
    std::fill_n(index, kLanes + shared + kLanes * own, rows[0]);
    std::copy_n(rows, lanes, index);
    uint32_t* column = index + kLanes;
    // From here a negative count is the complement of the column's place among the group's vectors.
    for (int r = 0; r < lanes; ++r) count[rows[r]] = ~(shared + own + 1 + r);
    for (int r = 0, placed = 0; r < lanes; ++r) {
      uint32_t mine = 0;
      T.ForColumns(rows[r], [&](const int32_t& j) {
        uint32_t place = j == rows[r] ? shared + own : ~count[j];
        if (count[j] > 0 && count[j] < sharers && mine < own) {
          column[shared + kLanes * mine + r] = j, place = shared + mine++;
        } else if (count[j] > 0) {
          column[place = placed++] = j, count[j] = ~place;
        }
        value[size_t{kLanes} * place + r] = data[&j - T.column];
      });
    }
    for (int r = 0; r < lanes; ++r) T.ForColumns(rows[r], [&](int32_t j) { count[j] = 0; });
    index = column + shared + kLanes * own;
    value += kLanes * (shared + own + (coupled ? kLanes : 1));
  }

  const Csr T;
  const Word* data;
  uint32_t* header = nullptr;  // of the run that the last group belongs to
  std::vector<int32_t> count;  // how many of the rows at hand have each column
  std::vector<int32_t> level;  // of each row in the window, else 0
  std::vector<Unit> units;
};

template <class Word>
void LayOut(const Csr& T, const void* data, const int32_t* order, int32_t tasks, const int32_t* ends,
            uint32_t* index, void* values, int64_t* written) {
  Word* value = static_cast<Word*>(values);
  Writer<Word> writer(T, static_cast<const Word*>(data), index + written[0], value + written[1]);
  for (int32_t task = 0, row = 0; task < tasks; ++task) {
    for (int32_t size; (size = std::min(kWindow, ends[task] - row)); row += size)
      writer.Window(order + row, size);
    written += 2;
    written[0] = writer.index - index, written[1] = writer.value - value;
  }
}

}  // namespace
}  // namespace jaxprec

using namespace jaxprec;

// Both routines return -1 if memory runs out. Every row must store its diagonal, and no column twice.

// Splits a lower triangle into tasks: task t has the rows of `order` up to ends[t]. Reversed, they solve its
// transpose.
JAXPREC_EXPORT int32_t jaxprec_partition(int32_t n, const int32_t* start, const int32_t* column,
                                         int32_t* order, int32_t* ends, int32_t* phases) try {
  return Partition({n, start, column}, order, ends, phases);
} catch (const std::bad_alloc&) {
  return -1;
}

// Appends the groups of each task to the streams. `data` and `value` have items of `bytes`, 4 or 8. Row t of
// `written` is the length of both streams before task t; the caller sets the first.
JAXPREC_EXPORT int32_t jaxprec_lay_out(int32_t n, const int32_t* start, const int32_t* column,
                                       const void* data, int32_t bytes, const int32_t* order, int32_t tasks,
                                       const int32_t* ends, uint32_t* index, void* value,
                                       int64_t* written) try {
  (bytes == 4 ? LayOut<uint32_t> : LayOut<uint64_t>)({n, start, column}, data, order, tasks, ends, index,
                                                     value, written);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}
