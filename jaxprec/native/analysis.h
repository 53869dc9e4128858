// What the multifrontal factorisation needs to know of a pattern, whatever its later values.
#pragma once

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace jaxprec {

using Integers = std::vector<int32_t>;

// An error for the user. Its text starts with the name of the Python class.
struct Failure : std::runtime_error {
  Failure(const std::string& kind, const std::string& text) : runtime_error(kind + ": " + text) {}
};

// A square pattern in compressed rows, each of them sorted and without repeats.
struct Pattern {
  Integers start = {0}, column;

  int32_t size() const { return start.size() - 1; }
  const int32_t* begin(int32_t row) const { return column.data() + start[row]; }
  const int32_t* end(int32_t row) const { return column.data() + start[row + 1]; }
  int32_t Find(int32_t row, int32_t column) const;  // the entry's number, or -1
};

// How many rows have a diagonal entry that would do as a pivot.
int32_t StrongRows(const Pattern& A, const std::vector<double>& values);

// A caller's indices: a row and a column for each entry, or with `starts` a column alone.
struct Indexing {
  int32_t n;
  size_t entries;
  const int32_t *indices, *starts;
};

// The callback into Python that orders a graph's weighted vertices: see linalg/ordering.py.
enum Ordering { kMinimumDegree, kDissection };
using Orderer = void (*)(int32_t method, int32_t n, const int32_t* start, const int32_t* column,
                         const int32_t* weight, int32_t* order);

// How the unknowns are to be ordered.
struct Request {
  double factorisations = 0;         // how many are expected. Nested dissection must repay its cost in those
  Integers rows = {}, columns = {};  // the pivots in their order, or empty to let the analysis choose
  double most_entries = INFINITY;    // with given pivots, the entries of L at which the analysis gives up

  bool operator==(const Request& other) const {
    return factorisations == other.factorisations && rows == other.rows && columns == other.columns;
  }
};

// The symbolic factorisation of a pattern: the order of elimination, and the tree of fronts.
struct Analysis {
  // The first `values` serve only to replace a weak diagonal.
  Analysis(Indexing given, const std::vector<double>& values, const Request& request, Orderer orderer);

  // An entry of the matrix, and where it goes in its front.
  struct Entry {
    int32_t number, row, column;
  };

  // A dense matrix that eliminates the unknowns from `first` on, and passes its `border` on to its parent.
  struct Front {
    int32_t first, pivots, border;
    int32_t parent, child = -1, sibling = -1;
    int32_t entries, upper, entries_end;  // its range of `entries`; the upper triangle's come last
    size_t places;                        // where its border begins in `places`
  };

  // The fronts from `first` to `last`, which follow the independent `branches`.
  struct Branch {
    int32_t first, last;
    Integers branches;
  };

  // An entry in the column of an unknown that a row of its own holds, as at a Dirichlet node. Leaving it out
  // of the fronts keeps them symmetric.
  struct Held {
    int32_t number, row, column, holding_row;
  };

  // The pattern's values, from the caller's.
  std::vector<double> Summed(const std::vector<double>& values) const;

  // Whether the pivots were matched to a weak diagonal, where these values have a strong one.
  template <class T>
  bool IsOutdated(const T* values, size_t count) const {
    return is_matched && StrongRows(pattern, Summed({values, values + count})) == pattern.size();
  }

  size_t Bytes() const;

  Pattern pattern;
  Integers slot;      // each caller's entry's number in `pattern`, or -1; empty if the numbers are the same
  Integers mirror;    // each entry's counterpart across the diagonal, or -1; a held entry is its own
  Integers diagonal;  // for each row, the number of its entry there, or -1
  Integers row_at, column_at;  // the rows and the columns, in the order of elimination
  std::vector<Front> fronts;   // children first. The last is a root with no unknowns
  std::vector<Entry> entries;
  std::vector<Held> held;
  Integers places;               // where each border's unknowns lie in the parent front
  std::vector<Branch> branches;  // the last is the whole tree
  double cycles;                 // about the processor's cycles for a symmetric factorisation

 private:
  void SortEntries(const Integers& holder);

  bool is_matched = false;
};

}  // namespace jaxprec
