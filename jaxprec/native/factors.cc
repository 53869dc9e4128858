// The passes over the tree of fronts: factoring, and substitution.
#include "factors.h"

#include <utility>

#include "front.h"

namespace jaxprec {
namespace {

#define JAXPREC_DENSE(Name, V, Attributes)                                                                   \
  struct Name {                                                                                              \
    using K = DenseKernels<V>;                                                                               \
    Attributes static void clear(Dense f, Span j) { K::Clear(f, j); }                                        \
    Attributes static void add(Dense c, Span j, const int32_t* p, int s, Dense f) { K::Add(c, j, p, s, f); } \
    Attributes static bool eliminate(Dense f, Span j, double most) { return K::Eliminate(f, j, most); }      \
    Attributes static void solve_rows(Dense f, Span k, Span j) { K::SolveRows(f, k, j); }                    \
    Attributes static void update(Dense f, Span k, Span i, Span j, double* p) { K::Update(f, k, i, j, p); }  \
    Attributes static void store(Dense f, Span j, Trapezoid L, Trapezoid U) { K::Store(f, j, L, U); }        \
    Attributes static void forward(Trapezoid L, double* x) { K::Forward(L, x); }                             \
    Attributes static void backward(Trapezoid L, double* x) { K::Backward(L, x); }                           \
    static constexpr Kernels kernels = {V,      clear, add,     eliminate, solve_rows,                       \
                                        update, store, forward, backward};                                   \
  }

JAXPREC_DENSE(Portable, 4, );
JAXPREC_DENSE(Avx2, 4, JAXPREC_AVX2);
JAXPREC_DENSE(Avx512, 8, JAXPREC_AVX512);

const Kernels& Chosen() {
  const int bytes = jaxprec_vector_bytes(0);
  return bytes == 64 ? Avx512::kernels : bytes == 32 ? Avx2::kernels : Portable::kernels;
}

// The distance between a front's columns. In a large front it is an odd number of cache lines, so that a
// row's entries fall into different sets of the cache.
size_t Stride(int order) {
  const size_t lines = (order + 2 * kSlack - 2) / kSlack;
  return (lines | (lines > 8)) * kSlack;
}

// How many columns of a front make a task, in the passes that only move numbers.
size_t Piece(int order) { return order < 200 ? order + 1 : 4 * kSlack; }

}  // namespace

// Visits the fronts of a branch, each after its children.
template <class Visit>
void Factors::Upwards(int32_t branch, Crew& crew, const Visit& visit) const {
  const Analysis::Branch& stem = analysis.branches[branch];
  crew.Share(stem.branches.size(), [&](size_t i) { Upwards(stem.branches[i], crew, visit); });
  for (int32_t f = stem.first; f < stem.last; ++f) visit(f);
}

// Visits the fronts of a branch, each before its children.
template <class Visit>
void Factors::Downwards(int32_t branch, Crew& crew, const Visit& visit) const {
  const Analysis::Branch& stem = analysis.branches[branch];
  for (int32_t f = stem.last; f-- > stem.first;) visit(f);
  crew.Share(stem.branches.size(), [&](size_t i) { Downwards(stem.branches[i], crew, visit); });
}

// Where the rows that front f passes on lie in its parent.

const int32_t* Factors::Places(int32_t f) const {
  const bool delays = fronts[f].Passed() > analysis.fronts[f].border;
  return delays ? fronts[f].irregular->places.data() : analysis.places.data() + analysis.fronts[f].places;
}

// The sum of a front's entries and of what its children pass on, whose matrices become spares.
Dense Factors::Assembled(int32_t f, const double* values, Crew& crew) {
  const Analysis::Front& planned = analysis.fronts[f];
  Front& front = fronts[f];
  front.delayed = 0;
  for (int32_t c = planned.child; c >= 0; c = analysis.fronts[c].sibling) {
    const int border = analysis.fronts[c].border, delayed = fronts[c].Passed() - border;
    if (!delayed) continue;
    front.delayed += delayed;
    const int32_t* usual = analysis.places.data() + analysis.fronts[c].places;
    Integers& places = fronts[c].irregular->places;
    places.resize(delayed);
    std::iota(places.begin(), places.end(), -front.delayed);
    places.insert(places.end(), usual, usual + border);
  }

  const int order = front.delayed + planned.pivots + planned.border;
  front.matrix = spares.Take(Stride(order) * (order + kSlack));
  const Dense matrix = {front.matrix.data(), Stride(order), order, is_symmetric};
  const Dense undelayed = {matrix.At(front.delayed, front.delayed), matrix.stride, 0, is_symmetric};
  crew.ShareRange(order, Piece(order), [&](int first, int last) {
    Chosen().clear(matrix, {first, last});
    for (int32_t c = planned.child; c >= 0; c = analysis.fronts[c].sibling) {
      const Front& child = fronts[c];
      const size_t stride = Stride(child.lower.rows);
      const Dense passed = {child.matrix.data() + child.lower.columns * (stride + 1), stride, child.Passed(),
                            is_symmetric};
      const int32_t* places = Places(c);
      const auto column = [&](int j) -> int {
        if (j == 0 || j == order) return j ? passed.order : 0;
        return std::lower_bound(places, places + passed.order, j - front.delayed) - places;
      };
      Chosen().add(passed, {column(first), column(last)}, places, front.delayed, matrix);
    }
  });
  for (int32_t c = planned.child; c >= 0; c = analysis.fronts[c].sibling)
    spares.Give(std::move(fronts[c].matrix));
  const Analysis::Entry* entries = analysis.entries.data();
  for (int32_t e = planned.entries, end = is_symmetric ? planned.upper : planned.entries_end; e < end; ++e)
    *undelayed.At(entries[e].row, entries[e].column) += values[entries[e].number];
  return matrix;
}

bool Factors::FactorFront(int32_t f, const double* values, const double* sizes, double most, Crew& crew) {
  const Dense matrix = Assembled(f, values, crew);
  Front& front = fronts[f];
  const int summed = front.delayed + analysis.fronts[f].pivots;
  Elimination elimination(matrix, summed, most, Chosen(), crew);
  const int count = elimination.Run();
  if (count < summed && (is_symmetric || summed == matrix.order)) return false;

  front.least_pivot = INFINITY;
  for (int k = 0; k < count; ++k) {
    const double size = is_symmetric ? sizes[analysis.row_at[analysis.fronts[f].first + k]] : 1;
    front.least_pivot = std::min(front.least_pivot, std::fabs(*matrix.At(k, k)) / size);
  }

  const size_t size = Trapezoid::Size(matrix.order, count);
  double* data = storage.data() + front.storage;
  front.irregular.reset();
  if (front.delayed || count < summed || !elimination.rows.empty())
    front.irregular.reset(new Irregular{std::move(elimination.rows), std::move(elimination.columns), {}, {}});
  if (front.delayed) {
    front.irregular->storage = Numbers(2 * size);
    data = front.irregular->storage.data();
  }
  front.lower = {data, matrix.order, count};
  front.upper = {is_symmetric ? data : data + size, matrix.order, count};
  for (const Trapezoid& part : {front.lower, front.upper}) std::fill_n(part.data + size - kSlack, kSlack, 0);
  crew.ShareRange(count, Piece(matrix.order), [&](int first, int last) {
    Chosen().store(matrix, {first, last}, front.lower, front.upper);
  });
  if (!front.Passed()) spares.Give(std::move(front.matrix));
  return true;
}

bool Factors::Factor(const double* values, const double* sizes, bool symmetric, double most, Crew& crew) {
  is_symmetric = symmetric;
  stored = 0;
  for (size_t f = 0; f < fronts.size(); ++f) {
    const Analysis::Front& planned = analysis.fronts[f];
    fronts[f].storage = stored;
    stored += (2 - is_symmetric) * Trapezoid::Size(planned.pivots + planned.border, planned.pivots);
  }
  const bool is_first = storage.size() != stored;
  if (is_first) {
    storage = Numbers();  // first, to lower the peak
    storage = Numbers(stored);
  }

  std::atomic<bool> has_failed{false};
  Upwards(analysis.branches.size() - 1, crew, [&](int32_t f) {
    if (!has_failed && !FactorFront(f, values, sizes, most, crew)) has_failed = true;
  });
  if (is_first) spares.Clear();  // as no second factorisation may follow
  work_size = 0;
  least_pivot = INFINITY;
  for (Front& front : fronts) {
    front.matrix = Numbers();
    least_pivot = std::min(least_pivot, front.least_pivot);
    front.work = work_size;
    work_size += front.lower.rows + kSlack;
    if (front.irregular) stored += front.irregular->storage.size();
  }
  return !has_failed;
}

int Factors::Positive() const {
  bool is_positive = true;
  for (const Front& front : fronts) {
    if (front.irregular) return -1;
    for (int k = 0; k < front.lower.columns; ++k) is_positive &= front.lower.At(k, k) > 0;
  }
  return analysis.row_at == analysis.column_at ? is_positive : -1;
}

bool Factors::Extract(const int32_t* columns, Csc L, Csc U, Crew& crew) const {
  const int32_t n = analysis.column_at.size();
  Integers place_of_column(n), place(n), front_of(n);
  std::vector<double> pivot(n);
  std::vector<Integers> unknowns(fronts.size());  // the places of each front's rows, ascending
  for (int32_t i = 0; i < n; ++i) place_of_column[analysis.column_at[i]] = i;
  for (int32_t k = 0; k < n; ++k) place[k] = place_of_column[columns[k]];
  for (int32_t f = fronts.size(); f--;) {
    if (fronts[f].irregular) return false;
    const Analysis::Front& planned = analysis.fronts[f];
    for (int i = 0; i < planned.pivots; ++i) {
      unknowns[f].push_back(planned.first + i);
      front_of[planned.first + i] = f;
      pivot[planned.first + i] = 1 / fronts[f].lower.At(i, i);
    }
    for (int i = 0; i < planned.border; ++i) unknowns[f].push_back(unknowns[planned.parent][Places(f)[i]]);
  }

  crew.ShareRange(n, n / (8 * crew.workers) + 1, [&](int32_t first, int32_t last) {
    Integers local(n);  // of each place, in the front that last had it
    int32_t current = -1;
    for (int32_t k = first; k < last; ++k) {
      const int32_t j = place[k], front = front_of[j];
      const Integers& rows = unknowns[front];
      if (std::exchange(current, front) != front)
        for (size_t i = 0; i < rows.size(); ++i) local[rows[i]] = i;
      for (int32_t e = L.start[k]; e < L.start[k + 1]; ++e) {
        const int32_t i = place[L.row[e]];
        const bool is_stored = i > j && size_t(local[i]) < rows.size() && rows[local[i]] == i;
        L.value[e] = is_stored ? fronts[front].lower.At(local[i], local[j]) : i == j;
      }
      for (int32_t e = U.start[k]; e < U.start[k + 1];) {  // by runs of rows in one front
        const int32_t f = front_of[place[U.row[e]]], top = analysis.fronts[f].first;
        const Trapezoid upper = fronts[f].upper;
        const auto at_j = std::lower_bound(unknowns[f].begin(), unknowns[f].end(), j);
        const int32_t column = at_j - unknowns[f].begin(), end = column < upper.rows && *at_j == j ? j : 0;
        for (int32_t i; e < U.start[k + 1] && front_of[i = place[U.row[e]]] == f; ++e)
          U.value[e] = pivot[i] * (i < end ? upper.At(column, i - top) : i == j);
      }
    }
  });
  return true;
}

// Each front has a vector with its rows. It passes up the tree as the matrix did, and then down again.
void Factors::Substitute(double* x, size_t count, bool transposed, Crew& crew) const {
  const Kernels& kernels = Chosen();
  const size_t n = analysis.row_at.size();
  const int32_t* from = (transposed ? analysis.column_at : analysis.row_at).data();
  const int32_t* to = (transposed ? analysis.row_at : analysis.column_at).data();
  const Workspace workspace(count * work_size * sizeof(double));
  double* const work = static_cast<double*>(workspace.data());
  if (!work) throw std::bad_alloc();

  Upwards(analysis.branches.size() - 1, crew, [&](int32_t f) {
    const Analysis::Front& planned = analysis.fronts[f];
    const Front& front = fronts[f];
    for (size_t k = 0; k < count; ++k) {
      double *const all = work + k * work_size, *const y = all + front.work, *const rest = y + front.delayed;
      std::fill_n(y, front.lower.rows + kSlack, 0);
      for (int i = 0; i < planned.pivots; ++i) rest[i] = x[k * n + from[planned.first + i]];
      for (int32_t c = planned.child; c >= 0; c = analysis.fronts[c].sibling) {
        const double* passed = all + fronts[c].work + fronts[c].lower.columns;
        const int32_t* places = Places(c);
        for (int i = 0, size = fronts[c].Passed(); i < size; ++i) rest[places[i]] += passed[i];
      }
      if (front.irregular) {
        const Integers& order = transposed ? front.irregular->columns : front.irregular->rows;
        const std::vector<double> before(y, y + order.size());
        for (size_t i = 0; i < order.size(); ++i) y[i] = before[order[i]];
      }
      kernels.forward(transposed ? front.upper : front.lower, y);
    }
  });

  Downwards(analysis.branches.size() - 1, crew, [&](int32_t f) {
    const Analysis::Front& planned = analysis.fronts[f];
    if (planned.parent < 0) return;
    const Front &front = fronts[f], &parent = fronts[planned.parent];
    const int32_t* places = Places(f);
    for (size_t k = 0; k < count; ++k) {
      double *const all = work + k * work_size, *const y = all + front.work;
      const double* known = all + parent.work + parent.delayed;
      for (int i = 0, size = front.Passed(); i < size; ++i) y[front.lower.columns + i] = known[places[i]];
      kernels.backward(transposed ? front.lower : front.upper, y);
      if (front.irregular) {
        const Integers& order = transposed ? front.irregular->rows : front.irregular->columns;
        const std::vector<double> before(y, y + order.size());
        for (size_t i = 0; i < order.size(); ++i) y[order[i]] = before[i];
      }
      for (int i = 0; i < planned.pivots; ++i) x[k * n + to[planned.first + i]] = y[front.delayed + i];
    }
  });
}

}  // namespace jaxprec
