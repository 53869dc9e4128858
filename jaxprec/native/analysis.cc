// The symbolic factorisation: an order, its elimination tree, and the fronts that the tree is merged into.
#include "analysis.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "matching.h"
#include "pattern.h"

namespace jaxprec {
namespace {

constexpr double kDissectionCycles = 2000;  // what METIS takes for an edge of the graph
constexpr double kLeastBranch = 1e5;        // the cycles that are worth handing to another thread

Integers Range(int32_t n) {
  Integers result(n);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

Integers Inverted(const Integers& order) {
  Integers result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

// The pattern of the entries that `each(put)` gives to put(row, column).
template <class Each>
Pattern Collected(int32_t n, Each each) {
  const Rows<int32_t> rows(n, each);
  Pattern result;
  result.column.reserve(rows.begin(n) - rows.begin(0));
  Integers seen(n, -1);
  for (int32_t i = 0; i < n; ++i) {
    for (const int32_t* j = rows.begin(i); j < rows.end(i); ++j)
      if (std::exchange(seen[*j], i) != i) result.column.push_back(*j);
    const auto first = result.column.begin() + result.start.back();
    if (!std::is_sorted(first, result.column.end())) std::sort(first, result.column.end());
    result.start.push_back(result.column.size());
  }
  return result;
}

// Calls visit(entry, row, column). As in JAX, negative indices count from the end, and others are padding.
template <class Visit>
void ForEntries(Indexing given, Visit visit) {
  const int32_t n = given.n;
  int32_t row = 0;
  for (size_t e = 0; e < given.entries; ++e) {
    while (given.starts && row < n && int64_t(e) >= given.starts[row + 1]) ++row;
    int32_t i = given.starts ? row : given.indices[2 * e];
    int32_t j = given.indices[given.starts ? e : 2 * e + 1];
    if (i < 0) i += n;
    if (j < 0) j += n;
    if (0 <= i && i < n && 0 <= j && j < n) visit(e, i, j);
  }
}

template <class Visit>
void ForEntries(const Pattern& A, Visit visit) {
  for (int32_t i = 0; i < A.size(); ++i)
    for (int32_t e = A.start[i]; e < A.start[i + 1]; ++e) visit(e, i, A.column[e]);
}

// The order of A's vertices. The callback gets a thread of its own: in Python's main one, it would swallow a
// Ctrl-C.
Integers Order(Orderer orderer, Ordering method, const Pattern& A, const Integers& weight) {
  Integers order(A.size(), -1);
  std::thread(orderer, method, A.size(), A.start.data(), A.column.data(), weight.data(), order.data()).join();
  if (order.back() < 0) throw Failure("TooLargeError", "the search for an order of the unknowns failed");
  return order;
}

// The column that stands on each row's diagonal. A saddle point keeps its own, whose holes the elimination
// fills: its pattern is nearly symmetric, and most of its diagonal is strong.
Integers DiagonalColumns(const Pattern& A, const std::vector<double>& values) {
  const int32_t n = A.size();
  const int32_t strong = StrongRows(A, values);
  if (strong == n) return Range(n);
  size_t mirrored = 0;
  ForEntries(A, [&](int32_t, int32_t i, int32_t j) { mirrored += A.Find(j, i) >= 0; });
  if (strong > n / 2 && mirrored > values.size() / 2) return Range(n);
  const Integers matched = Matching(n, A.start.data(), A.column.data(), values.data());
  return matched.back() < 0 ? Range(n) : matched;  // then the factors will show it to be singular
}

// The graph in which unknowns with the same neighbours, such as the components at a node, are one vertex.
struct Quotient {
  // The `full` graph has all of its diagonal.
  Quotient(const Pattern& full, bool merges) : vertex(full.size()) {
    Integers leaders;
    for (int32_t i = 0; i < full.size(); ++i) {
      const int32_t* twin = full.begin(i);
      while (*twin < i &&
             !(merges && std::equal(full.begin(i), full.end(i), full.begin(*twin), full.end(*twin))))
        ++twin;
      vertex[i] = *twin < i ? vertex[*twin] : leaders.size();
      if (*twin == i) leaders.push_back(i);
    }
    weight.resize(leaders.size());
    for (const int32_t v : vertex) ++weight[v];
    for (const int32_t i : leaders) {
      for (const int32_t* j = full.begin(i); j < full.end(i); ++j)
        if (*j != i && leaders[vertex[*j]] == *j) graph.column.push_back(vertex[*j]);
      graph.start.push_back(graph.column.size());
    }
  }

  Integers vertex, weight;
  Pattern graph;
};

// A model of a front's time: a fixed part, clearing, adding to the parent, arithmetic, and storing.
double Cycles(double pivots, double border) {
  const double order = pivots + border;
  return 400 + 0.1 * order * order + 0.5 * border * border +
         (order * order * order - border * border * border) / 70 + 3 * pivots * (border + pivots / 2);
}

// The elimination tree for an order of the vertices, with a child merged into its parent where that is
// faster. Nodes are numbered by that order, and the root comes after them.
struct Tree {
  Tree(const Quotient& quotient, Integers given, double most_entries = INFINITY) : order(std::move(given)) {
    const int32_t n = order.size();
    const Integers place = Inverted(order);
    const Rows<int32_t> lower(n, [&](auto put) {
      ForEntries(quotient.graph, [&](int32_t, int32_t i, int32_t j) {
        if (place[j] < place[i]) put(place[i], place[j]);
      });
    });
    parent = Parents(lower);
    pivots.resize(n + 1);
    border.resize(n + 1);
    Integers seen(n, -1);
    size_t entries = 0;
    for (int32_t i = 0; i < n; ++i) {
      if (entries > most_entries) throw Failure("TooLargeError", "the complete factors are too large");
      pivots[i] = quotient.weight[order[i]];
      seen[i] = i;
      for (const int32_t* start = lower.begin(i); start < lower.end(i); ++start)
        for (int32_t j = *start; seen[j] != i; j = parent[j]) {
          seen[j] = i;
          border[j] += pivots[i];
          ++entries;
        }
    }
    Amalgamate();
  }

  bool IsFront(int32_t node) const { return front[node] == node; }

  Integers order, parent, pivots, border;
  Integers front;              // the node that each is merged into, or itself
  std::vector<double> cycles;  // of each subtree

 private:
  void Amalgamate() {
    const int32_t n = order.size();
    const Rows<int32_t> children(n + 1, [&](auto put) {
      for (int32_t i = 0; i < n; ++i) put(parent[i], i);
    });
    front = Range(n + 1);
    cycles.resize(n + 1);
    for (int32_t i = 0; i <= n; ++i) {
      std::stable_sort(children.begin(i), children.end(i),
                       [&](auto a, auto b) { return border[a] > border[b]; });
      for (const int32_t* child = children.begin(i); child < children.end(i); ++child) {
        const double alone = Cycles(pivots[*child], border[*child]);
        cycles[i] += cycles[*child];
        if (i == n || Cycles(pivots[i] + pivots[*child], border[i]) > alone + Cycles(pivots[i], border[i]))
          continue;
        front[*child] = i;
        pivots[i] += pivots[*child];
        cycles[i] -= alone;
      }
      cycles[i] += Cycles(pivots[i], border[i]);
    }
    for (int32_t i = n; i--;) {
      front[i] = front[front[i]];
      parent[i] = front[parent[i]];
    }
  }
};

// The tree of minimum degree, or that of nested dissection if it is likely to repay its search and is faster.
Tree BestTree(const Quotient& quotient, Orderer orderer, double factorisations) {
  const auto tree = [&](Ordering method) {
    return Tree(quotient, Order(orderer, method, quotient.graph, quotient.weight));
  };
  Tree first = tree(kMinimumDegree);
  if (factorisations * first.cycles.back() / 2 < kDissectionCycles * quotient.graph.column.size())
    return first;
  Tree second = tree(kDissection);
  return second.cycles.back() < first.cycles.back() ? second : first;
}

// The nodes that are fronts, each after its children, of which the costliest comes first.
Integers Postorder(const Tree& tree) {
  const int32_t root = tree.order.size();
  const Rows<int32_t> children(root + 1, [&](auto put) {
    for (int32_t i = 0; i < root; ++i)
      if (tree.IsFront(i)) put(tree.parent[i], i);
  });
  Integers result, stack = {root};
  while (!stack.empty()) {
    const int32_t node = result.emplace_back(stack.back());
    stack.pop_back();
    std::stable_sort(children.begin(node), children.end(node),
                     [&](auto a, auto b) { return tree.cycles[a] > tree.cycles[b]; });
    stack.insert(stack.end(), children.begin(node), children.end(node));
  }
  std::reverse(result.begin(), result.end());
  return result;
}

// Cuts the tree where it forks into several costly subtrees. `cycles` has the cost of each front's subtree.
std::vector<Analysis::Branch> Branches(const std::vector<Analysis::Front>& fronts,
                                       const std::vector<double>& cycles) {
  const double least = std::min(cycles.back(), std::max(kLeastBranch, cycles.back() / 256));
  std::vector<Analysis::Branch> branches;
  Integers branch_of(fronts.size(), -1), first(fronts.size());
  for (int32_t f = 0; f < int32_t(fronts.size()); ++f) {
    first[f] = fronts[f].child < 0 ? f : first[fronts[f].child];
    if (cycles[f] < least) continue;
    Integers costly;
    for (int32_t c = fronts[f].child; c >= 0 && branch_of[c] >= 0; c = fronts[c].sibling)
      costly.push_back(branch_of[c]);
    if (costly.size() != 1) branches.push_back({costly.empty() ? first[f] : branches.back().last, 0, costly});
    branches.back().last = f + 1;
    branch_of[f] = branches.size() - 1;
  }
  return branches;
}

}  // namespace

int32_t Pattern::Find(int32_t row, int32_t j) const {
  const int32_t* entry = std::lower_bound(begin(row), end(row), j);
  return entry < end(row) && *entry == j ? entry - column.data() : -1;
}

int32_t StrongRows(const Pattern& A, const std::vector<double>& values) {
  std::vector<double> excess(A.size());
  ForEntries(
      A, [&](int32_t e, int32_t i, int32_t j) { excess[i] += std::fabs(values[e]) * (i == j ? 1 : -1e-4); });
  return std::count_if(excess.begin(), excess.end(), [](double margin) { return margin > 0; });
}

std::vector<double> Analysis::Summed(const std::vector<double>& values) const {
  if (slot.empty()) return values;
  std::vector<double> summed(pattern.column.size());
  for (size_t e = 0; e < slot.size(); ++e)
    if (slot[e] >= 0) summed[slot[e]] += values[e];
  return summed;
}

Analysis::Analysis(Indexing given, const std::vector<double>& values, const Request& request,
                   Orderer orderer) {
  const int32_t n = given.n;
  pattern =
      Collected(n, [&](auto put) { ForEntries(given, [&](size_t, int32_t i, int32_t j) { put(i, j); }); });
  slot.assign(given.entries, -1);
  size_t next = 0;
  ForEntries(given, [&](size_t e, int32_t i, int32_t j) {
    const bool follows = next >= size_t(pattern.start[i]) && next < size_t(pattern.start[i + 1]);
    slot[e] = follows && pattern.column[next] == j ? next : pattern.Find(i, j);
    next = slot[e] + 1;
  });
  if (slot == Range(slot.size())) slot = Integers();

  // A row and the column that it is matched with are one vertex of the graph.
  const bool is_free = request.rows.empty();
  Integers vertex = is_free ? DiagonalColumns(pattern, Summed(values)) : Range(n), holder(n, -1);
  is_matched = vertex != Range(n);
  for (size_t k = 0; k < request.rows.size(); ++k) vertex[request.rows[k]] = request.columns[k];
  for (int32_t i = 0; i < n; ++i) {
    diagonal.push_back(pattern.Find(i, vertex[i]));
    if (is_free && diagonal[i] >= 0 && pattern.end(i) - pattern.begin(i) == 1) holder[vertex[i]] = i;
  }
  const Pattern graph = Collected(n, [&](auto put) {
    for (int32_t i = 0; i < n; ++i) put(i, i);
    ForEntries(pattern, [&](int32_t, int32_t i, int32_t j) {
      if (holder[j] < 0) put(vertex[i], j), put(j, vertex[i]);
    });
  });
  const Quotient quotient(graph, is_free);

  const Tree tree = is_free ? BestTree(quotient, orderer, request.factorisations)
                            : Tree(quotient, request.columns, request.most_entries);
  const Integers nodes = Postorder(tree);
  Integers number(tree.front.size());
  for (size_t f = 0; f < nodes.size(); ++f) number[nodes[f]] = f;
  std::vector<double> subtree_cycles;
  int32_t first = 0;
  for (const int32_t node : nodes) {
    const int32_t parent = node == nodes.back() ? -1 : number[tree.parent[node]];
    fronts.push_back({first, tree.pivots[node], tree.border[node], parent, -1, -1, 0, 0, 0, 0});
    first += tree.pivots[node];
    subtree_cycles.push_back(tree.cycles[node]);
  }
  for (int32_t f = fronts.size() - 1; f--;)
    fronts[f].sibling = std::exchange(fronts[fronts[f].parent].child, f);
  cycles = subtree_cycles.back();
  branches = Branches(fronts, subtree_cycles);

  Integers free_place(fronts.size()), vertex_place(tree.order.size());
  for (size_t node = 0; node < tree.order.size(); ++node) {
    const int32_t f = number[tree.front[node]], v = tree.order[node];
    vertex_place[v] = fronts[f].first + free_place[f];
    free_place[f] += quotient.weight[v];
  }
  column_at.resize(n);
  for (int32_t j = 0; j < n; ++j) column_at[vertex_place[quotient.vertex[j]]++] = j;
  const Integers row_of = Inverted(vertex);
  for (const int32_t j : column_at) row_at.push_back(row_of[j]);

  mirror.assign(pattern.column.size(), -1);
  ForEntries(pattern, [&](int32_t e, int32_t i, int32_t j) {
    if (holder[j] >= 0 && holder[j] != i) {
      held.push_back({e, i, j, holder[j]});
      mirror[e] = e;
    } else if (mirror[e] < 0) {
      mirror[e] = pattern.Find(row_of[j], vertex[i]);
      if (mirror[e] >= 0) mirror[mirror[e]] = e;
    }
  });
  SortEntries(holder);
}

// Gives each front its entries, and each border its places in the parent.
void Analysis::SortEntries(const Integers& holder) {
  const Integers row_place = Inverted(row_at), column_place = Inverted(column_at);
  Integers front_of;
  for (size_t f = 0; f < fronts.size(); ++f) front_of.insert(front_of.end(), fronts[f].pivots, f);
  const Rows<Entry> sorted(2 * fronts.size(), [&](auto put) {
    ForEntries(pattern, [&](int32_t e, int32_t i, int32_t j) {
      const int32_t row = row_place[i], column = column_place[j];
      if (holder[j] < 0 || holder[j] == i)
        put(2 * front_of[std::min(row, column)] + (row < column), {e, row, column});
    });
  });
  entries.assign(sorted.begin(0), sorted.begin(sorted.size()));

  Integers seen(pattern.size(), -1), local(pattern.size());
  for (int32_t f = 0; f < int32_t(fronts.size()); ++f) {
    Front& front = fronts[f];
    front.entries = sorted.begin(2 * f) - sorted.begin(0);
    front.upper = sorted.end(2 * f) - sorted.begin(0);
    front.entries_end = sorted.end(2 * f + 1) - sorted.begin(0);
    front.places = places.size();
    const auto reach = [&](int32_t i) {
      if (i >= front.first + front.pivots && std::exchange(seen[i], f) != f) places.push_back(i);
    };
    for (int32_t e = front.entries; e < front.entries_end; ++e)
      reach(std::max(entries[e].row, entries[e].column));
    for (int32_t c = front.child; c >= 0; c = fronts[c].sibling)
      for (int32_t i = 0; i < fronts[c].border; ++i) reach(places[fronts[c].places + i]);
    std::sort(places.begin() + front.places, places.end());

    for (int32_t i = 0; i < front.pivots; ++i) local[front.first + i] = i;
    for (int32_t i = 0; i < front.border; ++i) local[places[front.places + i]] = front.pivots + i;
    for (int32_t e = front.entries; e < front.entries_end; ++e)
      entries[e] = {entries[e].number, local[entries[e].row], local[entries[e].column]};
    for (int32_t c = front.child; c >= 0; c = fronts[c].sibling)
      for (size_t i = fronts[c].places; i < fronts[c].places + fronts[c].border; ++i)
        places[i] = local[places[i]];
  }
}

size_t Analysis::Bytes() const {
  return 4 * (slot.size() + places.size() + 5 * entries.size() + 4 * row_at.size()) +
         sizeof(Front) * fronts.size();
}

}  // namespace jaxprec
