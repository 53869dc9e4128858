// Lays triangles out for sweep.h: numbers their rows along the elimination tree, and cuts it into tasks.
#include <algorithm>
#include <cstdint>
#include <new>
#include <vector>

#include "groups.h"
#include "pattern.h"

namespace jaxprec {
namespace {

// One triangle in compressed rows or columns, whose entries are numbered from `first`.
struct Triangle {
  int32_t n;
  const int32_t *start, *index;
  bool by_rows, lower, unit;
  uint32_t first;

  Triangle Transposed() const { return {n, start, index, !by_rows, !lower, unit, first}; }

  template <class F>
  void ForEntries(F f) const {  // f(row, column, number)
    for (int32_t i = 0; i < n; ++i)
      for (int32_t e = start[i], end = start[i + 1]; e < end; ++e)
        by_rows ? f(i, index[e], first + e) : f(index[e], i, first + e);
  }
};

using Phase = std::vector<std::vector<int32_t>>;  // the rows of each of some independent tasks, ascending

// The elimination tree of all the triangles together. Rows are renumbered in its postorder, so that a subtree
// is a range of rows and most columns lie near their row.
struct Tree {
  std::vector<int32_t> place;  // the new number of each row
  std::vector<Phase> phases;   // ever heavier subtrees, less the rows of earlier phases
  std::vector<int32_t> crown;  // the rest, where too few subtrees are left to keep threads busy

  Tree(int32_t n, const std::vector<Triangle>& triangles) : place(n) {
    const Rows<int32_t> lower(n, [&](auto put) {
      for (const Triangle& T : triangles)
        T.ForEntries([&](int32_t i, int32_t j, uint32_t) { put(std::max(i, j), std::min(i, j)); });
    });
    const std::vector<int32_t> parent = Parents(lower);
    std::vector<int64_t> work(n), weight(n + 1);  // entries in a row and its column; and in its subtree
    std::vector<int32_t> size(n + 1), next(n + 1), postorder(n);
    for (int32_t i = 0; i < n; ++i) {
      work[i] += lower.end(i) - lower.begin(i);
      for (const int32_t* j = lower.begin(i); j < lower.end(i); ++j) ++work[*j];
    }
    for (int32_t i = 0; i < n; ++i) weight[parent[i]] += weight[i] += work[i], size[parent[i]] += ++size[i];
    next[n] = n;
    for (int32_t i = n; i--;) {
      postorder[place[i] = next[i] = next[parent[i]] - 1] = i;
      next[parent[i]] -= size[i];
    }
    const int64_t total = weight[n], grain = std::clamp<int64_t>(total / 24, 32000, 200000);
    int64_t low = 0;
    for (int64_t high = grain; !low || high <= total / 5; low = high, high *= 3) {
      Phase& phase = phases.emplace_back(1);
      int64_t load = 0;
      for (int32_t i : postorder) {
        if (weight[i] <= low || weight[i] > high) continue;
        if (load < 0) phase.emplace_back(), load = 0;
        phase.back().push_back(place[i]), load += work[i];
        if (load >= grain && weight[parent[i]] > high) load = -1;
      }
    }
    for (int32_t i : postorder)
      if (weight[i] > low) crown.push_back(place[i]);
  }
};

// The tasks and the streams of one direction.
class Plan {
 public:
  Plan(const Tree& tree, Task* tasks, uint32_t* index, uint32_t* value)
      : tree(tree), n(tree.place.size()), tasks(tasks), index(index), value(value), writer(n, index, value) {}

  // Rows are loaded and stored by the tasks of the lightest subtrees, if those come first or last.
  void Sweep(const Triangle& T, bool is_first, bool is_last) {
    std::vector<uint32_t> scale(n);
    const Rows<Entry> entries(n, [&](auto put) {
      T.ForEntries([&, place = tree.place.data()](int32_t i, int32_t j, uint32_t number) {
        i == j ? void(scale[place[i]] = T.unit ? 0 : number) : put(place[i], Entry{place[j], number});
      });
    });
    auto rows = [&](const std::vector<int32_t>& ids) {
      std::vector<Row> result;
      for (int32_t i : ids) result.push_back({i, scale[i], entries.begin(i), entries.end(i)});
      if (!T.lower) std::reverse(result.begin(), result.end());
      return result;
    };
    auto nothing = [](const std::vector<int32_t>&) { return std::vector<Row>(); };
    if (T.lower) {
      for (size_t p = 0; p < tree.phases.size(); ++p) Subtrees(p, rows, is_first && !p, false);
      Crown(rows(tree.crown));
      if (is_last) Subtrees(0, nothing, false, true);
    } else {
      if (is_first) Subtrees(0, nothing, true, false);
      Crown(rows(tree.crown));
      for (size_t p = tree.phases.size(); p--;) Subtrees(p, rows, false, is_last && !p);
    }
  }

  void Finish(int64_t* lengths) const {
    tasks[count].value_begin = writer.value - value;
    lengths[0] = count, lengths[1] = writer.index - index, lengths[2] = writer.value - value;
  }

 private:
  static constexpr size_t kBlock = 24000, kPiece = 4000;  // entries

  template <class F>
  void Subtrees(size_t p, F rows, bool loads, bool stores) {
    ++phase;
    uint32_t first = 0;
    for (const auto& ids : tree.phases[p]) {
      Task& task = Add(rows(ids));
      task.loads = loads, task.stores = stores;
      task.first = first, task.last = first = &ids == &tree.phases[p].back() ? n : ids.back() + 1;
    }
  }

  // The crown is solved in blocks. While one thread finishes a block, others apply to the next one the
  // columns that are already known. A block with few of those is left whole.
  void Crown(const std::vector<Row>& rows) {
    std::vector<bool> is_pending(n);
    for (const Row& row : rows) is_pending[row.id] = true;
    std::vector<Row> older, previous;
    for (auto next = rows.begin(); next < rows.end();) {
      std::vector<Row> whole, near, far;
      size_t entries = 0, known = 0;
      while (next < rows.end() && (entries < kBlock || whole.size() < 16 || whole.size() % kLanes)) {
        const Row& row = whole.emplace_back(*next++);
        Entry* cut = std::partition(row.first, row.last, [&](Entry e) { return !is_pending[e.column]; });
        far.push_back({row.id, 0, row.first, cut}), near.push_back({row.id, row.scale, cut, row.last});
        entries += row.size(), known += far.back().size();
      }
      for (const Row& row : previous) is_pending[row.id] = false;
      if (known < 2 * kPiece) {
        older.insert(older.end(), previous.begin(), previous.end()), previous = whole;
        continue;
      }
      if (!older.empty()) ++phase, Add(older), older.clear();
      ++phase, Add(previous), previous = near;
      for (auto first = far.begin(), last = first; first < far.end(); first = last) {
        for (size_t load = 0; last < far.end() && (load < kPiece || (last - first) % kLanes);)
          load += last++->size();
        Add({first, last});
      }
    }
    older.insert(older.end(), previous.begin(), previous.end());
    if (!older.empty()) ++phase, Add(older);
  }

  Task& Add(std::vector<Row> rows) {
    rows.erase(std::remove_if(rows.begin(), rows.end(), [](Row& row) { return !row.size() && !row.scale; }),
               rows.end());
    Task& task = tasks[count++];
    task.phase = phase, task.index_begin = writer.index - index, task.value_begin = writer.value - value;
    writer.Write(rows.data(), rows.size());
    task.index_end = writer.index - index;
    return task;
  }

  const Tree& tree;
  const int32_t n;
  Task* const tasks;
  uint32_t *const index, *const value;
  Writer writer;
  uint32_t count = 0, phase = 0;
};

template <class Word>
void Gather(const void* from, const uint32_t* numbers, size_t count, void* to) {
  for (size_t i = 0; i < count; ++i) static_cast<Word*>(to)[i] = static_cast<const Word*>(from)[numbers[i]];
}

}  // namespace

JAXPREC_EXPORT int32_t jaxprec_format() { return kFormat; }

// Lays out the solve with a product of `count` triangles, and the solve with its transpose. Every row must
// store its diagonal, and no column twice. Each triangle has five items in `given`: the addresses of its
// starts and its indices, and whether it is by rows, is lower and has a unit diagonal. Each direction has
// three in `streams`, the addresses of zeros for its tasks, indices and values, and gets their three
// `lengths`. Returns -1 if memory runs out.
JAXPREC_EXPORT int32_t jaxprec_lay_out(int32_t n, int32_t count, const intptr_t* given,
                                       const intptr_t* streams, int32_t* place, int64_t* lengths) try {
  std::vector<Triangle> triangles;
  for (uint32_t first = 1; count--; given += 5, first += triangles.back().start[n])
    triangles.push_back({n, reinterpret_cast<const int32_t*>(given[0]),
                         reinterpret_cast<const int32_t*>(given[1]), given[2] != 0, given[3] != 0,
                         given[4] != 0, first});
  const Tree tree(n, triangles);
  std::copy_n(tree.place.data(), n, place);
  for (int way = 0; way < 2; ++way, streams += 3, lengths += 3) {
    Plan plan(tree, reinterpret_cast<Task*>(streams[0]), reinterpret_cast<uint32_t*>(streams[1]),
              reinterpret_cast<uint32_t*>(streams[2]));
    for (const Triangle& T : triangles)
      plan.Sweep(way ? T.Transposed() : T, &T == &triangles.front(), &T == &triangles.back());
    plan.Finish(lengths);
    std::reverse(triangles.begin(), triangles.end());
  }
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

// to = from[numbers], for items of `bytes`, 4 or 8.
JAXPREC_EXPORT int32_t jaxprec_gather(int32_t count, int32_t bytes, const void* from, const uint32_t* numbers,
                                      void* to) {
  (bytes == 4 ? Gather<uint32_t> : Gather<uint64_t>)(from, numbers, count, to);
  return 0;
}

}  // namespace jaxprec
