// Scaling, the choice of pivots, iterative refinement, and the test for a singular matrix.
#include "inverse.h"

#include <random>
#include <utility>

namespace jaxprec {
namespace {

constexpr double kEps = std::numeric_limits<double>::epsilon();
constexpr double kLoosest = 1e4, kStrictest = 2;       // the bounds on the entries of L
constexpr double kRefined = 4e-15, kAccepted = 1e-12;  // backward errors
constexpr double kDoubtful = 1e-8;                     // for a pivot over its row, or b over the terms of A x
constexpr size_t kRows = 4096;                         // that make one task

Failure Singular(const std::string& cause) {
  return Failure("SingularError",
                 "the matrix is singular: " + cause +
                     ". Pin a value or add a Dirichlet condition: a pure Neumann problem, or the "
                     "pressure of an enclosed flow, is determined only up to a constant.");
}

// The largest magnitude in x, or NaN if any entry is NaN.
double Largest(const double* x, size_t n) {
  double most[2] = {}, poison = 0;
  for (size_t i = 0; i < n; ++i) {
    most[i % 2] = std::max(most[i % 2], std::fabs(x[i]));
    if (x[i] != x[i]) poison = x[i];
  }
  return std::max(most[0], most[1]) + poison;
}

}  // namespace

void Inverse::Factor(Crew& crew) {
  if (!analysis->slot.empty()) summed = analysis->Summed(given);
  FactorFrom(Survey(crew) ? kSymmetric : kLoose, crew);
}

// Finds the rows' sizes, and refuses what they show to be wrong. Returns whether the matrix is symmetric
// to rounding, with no zero on its diagonal.
bool Inverse::Survey(Crew& crew) {
  const Pattern& A = analysis->pattern;
  const double* value = Values();
  const int32_t *mirror = analysis->mirror.data(), *diagonal = analysis->diagonal.data();
  largest.resize(A.size());
  std::atomic<bool> is_symmetric{true}, annuls_constants{true}, has_shift{true}, is_dominant{true};
  crew.ShareRange(A.size(), kRows, [&](int32_t first, int32_t last) {
    bool symmetric = true, annuls = true, shifted = true, dominant = true;
    for (int32_t i = first; i < last; ++i) {
      double most = 0, sum = 0, size = 0, skew = 0;
      for (int32_t e = A.start[i]; e < A.start[i + 1]; ++e) {
        most = std::max(most, std::fabs(value[e]));
        sum += value[e];
        size += std::fabs(value[e]);
        skew += std::fabs(value[e] - (mirror[e] < 0 ? 0 : value[mirror[e]]));
      }
      largest[i] = most + 0 * size;  // which keeps a NaN that std::max has dropped
      annuls &= std::fabs(sum) <= 2 * eps * size;
      shifted &=
          diagonal[i] >= 0 && sum * value[diagonal[i]] > 0;  // in every row, which rounding seldom does
      dominant &= diagonal[i] >= 0 && 2 * std::fabs(value[diagonal[i]]) >= size;
      symmetric &= skew <= 16 * eps * size && diagonal[i] >= 0 && std::fabs(value[diagonal[i]]) > eps * most;
    }
    if (!symmetric) is_symmetric = false;
    if (!annuls) annuls_constants = false;
    if (!shifted) has_shift = false;
    if (!dominant) is_dominant = false;
  });
  for (int32_t i = 0; i < A.size(); ++i)
    if (!std::isfinite(largest[i]))
      throw Failure("InputError", "the matrix holds NaN or inf in row " + std::to_string(i));
  for (int32_t i = 0; i < A.size(); ++i)
    if (largest[i] == 0) throw Singular("row " + std::to_string(i) + " is empty");
  if (annuls_constants && !has_shift) throw Singular("its rows all sum to zero");
  // Rounding leaves some rows of a singular matrix short of diagonal dominance.
  rounding = is_dominant ? 2 * kEps : std::max(eps, 2 * kEps);
  return is_symmetric;
}

// Factors with the pivoting `first`. If that is symmetric and finds too few pivots, it takes an LU instead.
void Inverse::FactorFrom(Pivoting first, Crew& crew) try {
  const Pattern& A = analysis->pattern;
  const double* value = Values();
  pivoting = first;
  distance = 0;
  failure = nullptr;
  if (pivoting == kSymmetric && !factors.Factor(value, largest.data(), true, 0, crew)) pivoting = kLoose;
  if (pivoting != kSymmetric) {
    const Numbers scaled(A.column.size());
    crew.ShareRange(A.size(), kRows, [&](int32_t first, int32_t last) {
      for (int32_t i = first; i < last; ++i) {
        const double scale = 1 / largest[i];
        for (int32_t e = A.start[i]; e < A.start[i + 1]; ++e) scaled.data()[e] = scale * value[e];
      }
    });
    if (!factors.Factor(scaled.data(), nullptr, false, pivoting == kLoose ? kLoosest : kStrictest, crew))
      throw Singular("its rows are linearly dependent");
  }
  if (factors.LeastPivot() < kDoubtful) RequireRegular(2 * kEps, crew);
} catch (...) {
  failure = std::current_exception();
  throw;
}

void Inverse::Substitute(double* x, size_t count, bool transposed, Crew& crew) const {
  if (failure) std::rethrow_exception(failure);
  const size_t n = largest.size();
  const double* value = Values();
  const auto scale = [&] {
    if (pivoting == kSymmetric) return;
    for (double* y = x; y < x + count * n; y += n)
      for (size_t i = 0; i < n; ++i) y[i] /= largest[i];
  };
  const auto move_held = [&] {
    for (double* y = x; y < x + count * n; y += n)
      for (const Analysis::Held& entry : analysis->held) {
        const double ratio = value[entry.number] / value[analysis->diagonal[entry.holding_row]];
        if (transposed)
          y[entry.holding_row] -= ratio * y[entry.row];
        else
          y[entry.row] -= ratio * y[entry.holding_row];
      }
  };
  if (!transposed) move_held(), scale();
  factors.Substitute(x, count, transposed, crew);
  if (transposed) scale(), move_held();
}

// A x and |A||x|, or those of the transpose.
void Inverse::Multiply(const double* x, bool transposed, double* product, double* sizes, Crew& crew) const {
  const Pattern& A = analysis->pattern;
  const double* value = Values();
  if (transposed) {
    std::fill_n(product, A.size(), 0);
    std::fill_n(sizes, A.size(), 0);
    for (int32_t i = 0; i < A.size(); ++i)
      for (int32_t e = A.start[i]; e < A.start[i + 1]; ++e) {
        const double term = value[e] * x[i];
        product[A.column[e]] += term;
        sizes[A.column[e]] += std::fabs(term);
      }
    return;
  }
  crew.ShareRange(A.size(), kRows, [&](int32_t first, int32_t last) {
    for (int32_t i = first; i < last; ++i) {
      double sum = 0, size = 0;
      for (int32_t e = A.start[i]; e < A.start[i + 1]; ++e) {
        const double term = value[e] * x[A.column[e]];
        sum += term;
        size += std::fabs(term);
      }
      product[i] = sum;
      sizes[i] = size;
    }
  });
}

// Writes b - A x, and returns its errors.
// An equation whose terms all vanish beside the largest cannot be met to its own rounding, and is excused.
Inverse::Errors Inverse::Residual(const double* b, const double* x, bool transposed, double* residual,
                                  Crew& crew) const {
  const size_t n = largest.size();
  const Numbers memory(n);
  double* const sizes = memory.data();
  Multiply(x, transposed, residual, sizes, crew);
  const double size = Largest(sizes, n),
               floor = kEps * kEps * size + std::numeric_limits<double>::min() / kEps;
  if (!std::isfinite(size)) return {INFINITY, INFINITY, INFINITY};
  double componentwise = 0, most = 0, load = floor;
  for (size_t i = 0; i < n; ++i) {
    residual[i] = b[i] - residual[i];
    const double miss = std::fabs(residual[i]), terms = sizes[i] + std::fabs(b[i]) + floor;
    if (miss > componentwise * terms) componentwise = miss / terms;
    most = std::max(most, miss);
    load = std::max(load, std::fabs(b[i]));
  }
  return {componentwise, most / (size + load), size / load};
}

// Iterative refinement, until the error is at rounding level or no longer halves.
Inverse::Errors Inverse::Refine(const double* b, double* x, bool transposed, Crew& crew) const {
  const size_t n = largest.size();
  const Numbers memory(n);
  double* const change = memory.data();
  Errors errors = Residual(b, x, transposed, change, crew);
  while (errors.componentwise > kRefined && std::isfinite(errors.componentwise)) {
    Substitute(change, 1, transposed, crew);
    for (size_t i = 0; i < n; ++i) x[i] += change[i];
    const Errors before = std::exchange(errors, Residual(b, x, transposed, change, crew));
    const bool gains_in_norm = errors.normwise > kRefined && errors.normwise < before.normwise / 2;
    if (!(errors.componentwise < before.componentwise / 2 || gains_in_norm)) break;
  }
  return errors;
}

void Inverse::Solve(const double* b, double* x, size_t count, bool transposed, Crew& crew) {
  const size_t n = largest.size();
  std::copy_n(b, count * n, x);
  Substitute(x, count, transposed, crew);
  for (; count--; b += n, x += n) {
    Errors errors = Refine(b, x, transposed, crew);
    if (!std::isfinite(errors.normwise) && !std::isfinite(Largest(b, n))) {
      std::fill_n(x, n, NAN);
      continue;
    }
    while (errors.componentwise > kAccepted && pivoting != kStrict) {
      FactorFrom(Pivoting(pivoting + 1), crew);
      std::copy_n(b, n, x);
      Substitute(x, 1, transposed, crew);
      errors = Refine(b, x, transposed, crew);
    }
    if (errors.growth * std::max(kDoubtful, 100 * rounding) > 1) RequireRegular(rounding, crew);
    if (!(errors.normwise <= kAccepted))
      throw Failure("DivergenceError",
                    "the solution grows to infinity, or its residual stays large. Check the signs and the "
                    "scales of the equations.");
  }
}

// Throws if the matrix is within `least_distance` of a singular one.
// Inverse iteration finds the vectors z and y that A and Aᵀ shrink most. Changing each entry by the fraction
// |yᵀAz| / |y|ᵀ|A||z| then makes A singular, however its rows and columns are scaled.
void Inverse::RequireRegular(double least_distance, Crew& crew) {
  // Without pivoting, only a definite matrix has factors that are accurate enough to judge by.
  if (pivoting == kSymmetric && factors.Positive() != 1) FactorFrom(kLoose, crew);
  if (distance > least_distance) return;
  const size_t n = largest.size();
  std::vector<double> z(n, 1), y(n, 1), product(n), sizes(n);
  std::minstd_rand random;
  for (double& entry : z) entry = random() % 2 ? 1 : -1;
  const auto iterate = [&](std::vector<double>& x, const std::vector<double>& signs, bool transposed) {
    Multiply(x.data(), transposed, product.data(), sizes.data(), crew);
    for (size_t i = 0; i < n; ++i) x[i] = std::copysign(sizes[i], signs[i]);
    Substitute(x.data(), 1, transposed, crew);
    const double most = Largest(x.data(), n);
    for (double& entry : x) entry /= most;
  };
  for (int round = 0; round < 2; ++round) {
    iterate(y, z, true);
    iterate(z, y, false);
  }
  Multiply(z.data(), false, product.data(), sizes.data(), crew);
  double form = 0, size = 0;
  for (size_t i = 0; i < n; ++i) {
    form += y[i] * product[i];
    size += std::fabs(y[i]) * sizes[i];
  }
  distance = std::fabs(form) / size;
  if (distance > least_distance) return;
  if (distance > 2 * kEps)
    throw Failure(
        "SingularError",
        "the matrix is singular to float32's precision: rounding its entries can change the solution "
        "entirely. If it is only ill-conditioned, give them in float64.");
  const auto is_free = [](double entry) { return !(std::fabs(entry) < 1e-3); };
  throw Singular(std::to_string(std::count_if(z.begin(), z.end(), is_free)) + " of its " + std::to_string(n) +
                 " unknowns, the first in row " +
                 std::to_string(std::find_if(z.begin(), z.end(), is_free) - z.begin()) +
                 ", can change together without changing any equation");
}

}  // namespace jaxprec
