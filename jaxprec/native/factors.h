// Multifrontal factors: LDLᵀ on the diagonal, or LDU with threshold pivoting (Duff and Reid 1983).
#pragma once

#include <memory>

#include "analysis.h"
#include "crew.h"
#include "dense.h"
#include "numbers.h"
#include "pattern.h"

namespace jaxprec {

class Factors {
 public:
  explicit Factors(const Analysis& analysis) : analysis(analysis), fronts(analysis.fronts.size()) {}

  // Factors the matrix with these values, less its held entries. False if it finds too few pivots.
  // Unless it `is_symmetric`, no entry of L exceeds `most`: rows are exchanged within a front, and a column
  // that has no pivot there waits for the parent.
  // The rows of a symmetric matrix have these `sizes`, and those of any other have the size 1.
  bool Factor(const double* values, const double* sizes, bool is_symmetric, double most, Crew& crew);

  // Solves in place for `count` vectors, which lie end to end.
  void Substitute(double* x, size_t count, bool transposed, Crew& crew) const;

  // Writes the entries of an LU where L and U have room for them. Their kth column is the matrix's
  // `columns[k]`. False if a pivot has left the diagonal.
  bool Extract(const int32_t* columns, Csc L, Csc U, Crew& crew) const;

  // 1 if the pivots are on the diagonal and positive, 0 if one there is not, and -1 if they are elsewhere.
  int Positive() const;

  double LeastPivot() const { return least_pivot; }  // relative to the size of its row
  size_t Entries() const { return stored; }
  size_t Bytes() const { return 8 * (stored + spares.size()) + sizeof(Front) * fronts.size(); }

 private:
  // What a front needs once pivoting has made it differ from the analysis.
  struct Irregular {
    Integers rows, columns;  // the fully summed ones, in the order that they were moved to
    Integers places;         // where what it passes on lies in the parent; negative for delayed unknowns
    Numbers storage;
  };

  // A front's factors. Its rows are those that its children have delayed, then its pivots, then its border.
  struct Front {
    int delayed = 0;
    double least_pivot = 0;
    Trapezoid lower = {}, upper = {};
    size_t storage = 0, work = 0;  // where its parts of the storage and of the work array begin
    Numbers matrix;                // the dense front, until the parent has added it
    std::unique_ptr<Irregular> irregular;

    int Passed() const { return lower.rows - lower.columns; }
  };

  template <class Visit>
  void Upwards(int32_t branch, Crew& crew, const Visit& visit) const;
  template <class Visit>
  void Downwards(int32_t branch, Crew& crew, const Visit& visit) const;
  const int32_t* Places(int32_t f) const;
  Dense Assembled(int32_t f, const double* values, Crew& crew);
  bool FactorFront(int32_t f, const double* values, const double* sizes, double most, Crew& crew);

  const Analysis& analysis;
  std::vector<Front> fronts;
  Numbers storage;
  Spares spares;
  size_t stored = 0, work_size = 0;
  double least_pivot = 0;
  bool is_symmetric = false;
};

}  // namespace jaxprec
