// The inverse of one matrix: its factors, with the checks that make them safe to use.
#pragma once

#include "factors.h"

namespace jaxprec {

class Inverse {
 public:
  explicit Inverse(std::shared_ptr<const Analysis> analysis) : analysis(analysis), factors(*analysis) {}

  // Takes values in the order of the caller's indices, and factors. It throws if they are singular.
  template <class T>
  void Assign(const T* values, size_t count, Crew& crew) {
    given.assign(values, values + count);
    eps = std::numeric_limits<T>::epsilon();
    Factor(crew);
  }

  template <class T>
  bool Has(const T* values) const {
    return eps == std::numeric_limits<T>::epsilon() && std::equal(given.begin(), given.end(), values);
  }

  // x = A⁻¹b or A⁻ᵀb for `count` vectors, which lie end to end. Each is refined until its residual is at
  // rounding level. If that fails, the matrix is factored again with stricter pivots.
  void Solve(const double* b, double* x, size_t count, bool transposed, Crew& crew);

  // Solves in place, with no refinement and no check.
  void Substitute(double* x, size_t count, bool transposed, Crew& crew) const;

  int Positive() const { return factors.Positive(); }
  size_t Entries() const { return factors.Entries(); }
  size_t Bytes() const { return factors.Bytes() + 8 * (given.size() + summed.size() + 2 * largest.size()); }

  const std::shared_ptr<const Analysis> analysis;

 private:
  enum Pivoting { kSymmetric, kLoose, kStrict };

  // A solution's backward errors: relative to the terms of each equation, and to those of the largest one.
  // `growth` is the ratio of those largest terms to b.
  struct Errors {
    double componentwise = 0, normwise = 0, growth = 0;
  };

  const double* Values() const { return summed.empty() ? given.data() : summed.data(); }
  void Factor(Crew& crew);
  bool Survey(Crew& crew);
  void FactorFrom(Pivoting first, Crew& crew);
  void Multiply(const double* x, bool transposed, double* product, double* sizes, Crew& crew) const;
  Errors Residual(const double* b, const double* x, bool transposed, double* residual, Crew& crew) const;
  Errors Refine(const double* b, double* x, bool transposed, Crew& crew) const;
  void RequireRegular(double least_distance, Crew& crew);

  std::vector<double> given, summed;
  double eps = 0;               // the rounding unit of the type that the values were given in
  double rounding = 0;          // the `distance` below which a huge solution is refused
  std::vector<double> largest;  // each row's largest entry. An LU is of the rows divided by these
  Factors factors;
  Pivoting pivoting = kSymmetric;
  double distance = 0;         // the entrywise relative distance to a singular matrix; 0 until measured
  std::exception_ptr failure;  // the error of the last factorisation, if that left no factors
};

}  // namespace jaxprec
