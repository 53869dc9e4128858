// The partial factorisation of one dense front, by recursion on its columns.
#pragma once

#include <numeric>

#include "analysis.h"
#include "crew.h"
#include "dense.h"

namespace jaxprec {

// The dense kernels of one instruction set, whose vectors hold `width` numbers.
struct Kernels {
  int width;
  void (*clear)(Dense, Span);
  void (*add)(Dense, Span, const int32_t*, int, Dense);
  bool (*eliminate)(Dense, Span, double);
  void (*solve_rows)(Dense, Span, Span);
  void (*update)(Dense, Span, Span, Span, double*);
  void (*store)(Dense, Span, Trapezoid, Trapezoid);
  void (*forward)(Trapezoid, double*);
  void (*backward)(Trapezoid, double*);
};

class Elimination {
 public:
  // The first `summed` rows and columns may be pivots.
  Elimination(Dense f, int summed, double most, const Kernels& kernels, Crew& crew)
      : f(f), summed(summed), most(most), kernels(kernels), crew(crew) {}

  // Eliminates as many of the summed unknowns as it can, and returns their number. The others follow them.
  int Run() {
    const int count = Factor({0, summed});
    if (count == summed || !f.is_symmetric) Apply({0, count}, {summed, f.order});
    return count;
  }

  Integers rows, columns;  // where each summed row and column has come from; empty if none has moved

 private:
  static constexpr double kLeastShared = 1e6;  // multiplications

  // Factors the columns in `span`, and returns the end of its pivots. The rest has been updated with them.
  int Factor(Span span) {
    if (span.size() == 0) return span.last;
    if (span.size() <= kernels.width) {
      if (kernels.eliminate(f, span, most)) return span.last;
      return f.is_symmetric ? span.first : FactorWithExchanges(span);
    }
    const int middle = Middle(span), end = Factor({span.first, middle}), failed = middle - end;
    if (failed && f.is_symmetric) return end;
    Apply({span.first, end}, {middle, span.last});
    for (int i = 1; i <= failed; ++i) Exchange(middle - i, span.last - i);
    const int last = Factor({end, span.last - failed});
    Apply({end, last}, {span.last - failed, span.last});
    return last;
  }

  int Middle(Span span) const {
    return span.first + (span.size() + kernels.width) / (2 * kernels.width) * kernels.width;
  }

  // As `Factor`, a column at a time, with threshold pivoting. A column with no pivot moves to the end.
  int FactorWithExchanges(Span span) {
    const auto is_smaller = [](double a, double b) { return std::fabs(a) < std::fabs(b); };
    int k = span.first;
    for (int untried = span.last; k < untried;) {
      double* const column = f.At(0, k);
      const double least = std::fabs(*std::max_element(column + k, column + f.order, is_smaller)) / most;
      const int row = std::fabs(column[k]) >= least
                          ? k
                          : std::max_element(column + k, column + summed, is_smaller) - column;
      const double reciprocal = 1 / column[row];
      if (std::fabs(column[row]) < least || !std::isnormal(reciprocal)) {
        Exchange(k, --untried);
        continue;
      }
      ExchangeRows(k, row);
      for (int i = k + 1; i < f.order; ++i) column[i] *= reciprocal;
      Update({k, k + 1}, {k + 1, f.order}, {k + 1, span.last});
      ++k;
    }
    return k;
  }

  void ExchangeRows(int a, int b) {
    if (a == b) return;
    if (rows.empty()) {
      rows.resize(summed);
      std::iota(rows.begin(), rows.end(), 0);
      columns = rows;
    }
    std::swap(rows[a], rows[b]);
    for (int j = 0; j < f.order; ++j) std::swap(*f.At(a, j), *f.At(b, j));
  }

  // Exchanges both the rows and the columns, so that the diagonal stays.
  void Exchange(int a, int b) {
    if (a == b) return;
    ExchangeRows(a, b);
    std::swap(columns[a], columns[b]);
    std::swap_ranges(f.At(0, a), f.At(f.order, a), f.At(0, b));
  }

  // Brings later columns up to date with some pivots.
  void Apply(Span pivots, Span later) {
    if (pivots.size() == 0 || later.size() == 0) return;
    if (!f.is_symmetric) {
      const bool is_large = double(pivots.size()) * pivots.size() * later.size() > kLeastShared;
      crew.ShareRange(later.size(), is_large ? 96 : later.size(), [&](int first, int last) {
        SolveRows(pivots, {later.first + first, later.first + last});
      });
    }
    const Span below = {f.is_symmetric ? later.first : pivots.last, f.order};
    int height = kHeight;
    if (double(pivots.size()) * below.size() * later.size() < kLeastShared)
      return Update(pivots, below, later);
    if (crew.workers > 1) height = std::clamp<int>(below.size() / (3 * crew.workers) / 24 * 24, 48, kHeight);
    const int pieces = (below.size() + height - 1) / height;
    crew.Share(pieces, [&](int task) {
      const int first = below.first + (pieces - 1 - task) * height;  // a triangle's longest rows first
      Update(pivots, {first, std::min(first + height, below.last)}, later);
    });
  }

  void SolveRows(Span pivots, Span later) const {
    if (pivots.size() <= kernels.width) return kernels.solve_rows(f, pivots, later);
    const int middle = Middle(pivots);
    SolveRows({pivots.first, middle}, later);
    Update({pivots.first, middle}, {middle, pivots.last}, later);
    SolveRows({middle, pivots.last}, later);
  }

  void Update(Span pivots, Span below, Span later) const {
    struct alignas(64) Packed {
      double data[kDepth * kHeight];
    };
    thread_local const std::unique_ptr<Packed> packed(new Packed);
    for (int i = below.first; i < below.last; i += kHeight)
      for (int k = pivots.first; k < pivots.last; k += kDepth)
        kernels.update(f, {k, std::min(k + kDepth, pivots.last)}, {i, std::min(i + kHeight, below.last)},
                       later, packed->data);
  }

  const Dense f;
  const int summed;
  const double most;
  const Kernels& kernels;
  Crew& crew;
};

}  // namespace jaxprec
