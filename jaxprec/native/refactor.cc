// What `P.update` needs, in float64: an incomplete LU on a given pattern and in a given order, substitution
// with its result, and the inverses of the stages on an accelerator.
//
// Triangles are in compressed columns. A column of L starts with its diagonal, and one of U ends with it.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <vector>

#include "instructions.h"
#include "pattern.h"

namespace jaxprec {
namespace {

constexpr int kPanel = 8;  // columns that are eliminated together: a cache line of each row

struct alignas(64) Line {
  double lane[kPanel];
  JAXPREC_INLINE bool IsZero() const {
    uint64_t bits[kPanel], any = 0;
    std::memcpy(bits, lane, sizeof bits);
    JAXPREC_EACH (i, kPanel) any |= bits[i];
    return !(any << 1);
  }
};

// A tree in which the rows of each column of L are among its ancestors: the elimination tree of L + Lᵀ.
std::vector<int32_t> Parents(int32_t n, Csc L) {
  return Parents(Rows<int32_t>(n, [&](auto put) {
    for (int32_t c = 0; c < n; ++c)
      for (int32_t e = L.start[c]; e < L.start[c + 1]; ++e) put(L.row[e], c);
  }));
}

// Left-looking elimination. Neighbouring columns need much the same columns of L, so each of those is applied
// to a whole panel at once. As in SuperLU, an entry of U that falls outside the pattern is dropped only after
// it has been used, which makes the error on smooth vectors several times smaller.
template <int Bytes>
JAXPREC_INLINE void Refactor(int32_t n, Csc L, Csc U, Csc A, const int32_t* columns, const int32_t* places,
                             const int32_t* parent) {
  using S = Simd<double, Bytes>;
  constexpr int kCount = kPanel / S::kSize;
  std::vector<Line> panel(n);
  std::vector<int32_t> seen(n, -1), reach(n);
  Line* const x = panel.data();
  for (int32_t first = 0; first < n; first += kPanel) {
    const int32_t last = std::min(n, first + kPanel);
    int32_t top = n;  // reach[top:] are the earlier columns that may be needed, each after its descendants
    auto climb = [&](int32_t k) {
      int32_t length = 0;
      for (; k < first && seen[k] != first; k = parent[k]) seen[reach[length++] = k] = first, x[k] = {};
      while (length) reach[--top] = reach[--length];
    };
    std::fill(x + first, x + last, Line{});
    for (int32_t c = first; c < last; ++c) {
      for (int32_t e = L.start[c]; e < L.start[c + 1]; ++e) x[L.row[e]].lane[c - first] = 0;
      for (int32_t e = A.start[columns[c]]; e < A.start[columns[c] + 1]; ++e) {
        climb(places[A.row[e]]);
        x[places[A.row[e]]].lane[c - first] = A.value[e];
      }
    }
    for (int32_t i = top; i < n + last - first; ++i) {
      const int32_t k = i < n ? reach[i] : first + i - n, begin = L.start[k] + 1, end = L.start[k + 1];
      Line line = x[k];
      if (k >= first) {  // this column of the panel is complete
        const double reciprocal = 1 / line.lane[k - first];
        L.value[begin - 1] = 1;
        for (int32_t e = begin; e < end; ++e) L.value[e] = x[L.row[e]].lane[k - first] * reciprocal;
        std::fill_n(line.lane, k - first + 1, 0);
      }
      if (line.IsZero()) continue;
      typename S::Vector u[kCount];
      JAXPREC_EACH (j, kCount) u[j] = S::At(line.lane + j * S::kSize);
#pragma GCC unroll 4
      for (int32_t e = begin; e < end; ++e) {
        double *const row = x[L.row[e]].lane, l = L.value[e];
        JAXPREC_EACH (j, kCount) S::At(row + j * S::kSize) -= l * u[j];
      }
    }
    for (int32_t c = first; c < last; ++c)
      for (int32_t e = U.start[c]; e < U.start[c + 1]; ++e) {
        const int32_t k = U.row[e];
        U.value[e] = k >= first || seen[k] == first ? x[k].lane[c - first] : 0;
      }
  }
}

#define JAXPREC_REFACTOR(Name, Bytes, Attributes)                                                       \
  Attributes void Name(int32_t n, Csc L, Csc U, Csc A, const int32_t* columns, const int32_t* places) { \
    Refactor<Bytes>(n, L, U, A, columns, places, Parents(n, L).data());                                 \
  }

JAXPREC_REFACTOR(Portable, 16, )
JAXPREC_REFACTOR(Avx2, 32, JAXPREC_AVX2)
JAXPREC_REFACTOR(Avx512, 64, JAXPREC_AVX512)

// x -= factor times the entries from `begin` to `end`.
void Subtract(Csc T, int32_t begin, int32_t end, double factor, double* x) {
#pragma GCC unroll 4
  for (int32_t e = begin; e < end; ++e) x[T.row[e]] -= T.value[e] * factor;
}

double Dot(Csc T, int32_t begin, int32_t end, const double* x) {
  double sum[2] = {};
  for (; begin + 1 < end; begin += 2)
    JAXPREC_EACH (i, 2) sum[i] += T.value[begin + i] * x[T.row[begin + i]];
  return sum[0] + sum[1] + (begin < end ? T.value[begin] * x[T.row[begin]] : 0);
}

}  // namespace

// Writes the values of L and U, for A with its `columns` taken in that order and its rows moved to their
// `places`. A zero pivot leaves inf or NaN. Returns -1 if memory runs out.
JAXPREC_EXPORT int32_t jaxprec_refactor(int32_t n, const int32_t* l_start, const int32_t* l_row, double* l,
                                        const int32_t* u_start, const int32_t* u_row, double* u,
                                        const int32_t* a_start, const int32_t* a_row, double* a,
                                        const int32_t* columns, const int32_t* places) try {
  const int bytes = jaxprec_vector_bytes(0);
  (bytes == 64 ? Avx512
   : bytes == 32
       ? Avx2
       : Portable)(n, {l_start, l_row, l}, {u_start, u_row, u}, {a_start, a_row, a}, columns, places);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

// The inverse of a lower triangle in compressed rows, whose rows end with their diagonal. Returns its number
// of entries, or 0 if they are more than `room`.
JAXPREC_EXPORT int32_t jaxprec_invert_triangle(int32_t n, const int32_t* start, const int32_t* column,
                                               const double* value, int32_t room, int32_t* x_start,
                                               int32_t* x_column, double* x) try {
  std::vector<int32_t> place(n, -1);  // where each column's latest entry is
  int32_t size = x_start[0] = 0;
  for (int32_t i = 0; i < n; ++i) {
    const int32_t first = size, diagonal = start[i + 1] - 1;
    const double reciprocal = 1 / value[diagonal];
    for (int32_t e = diagonal; e-- > start[i];) {
      const double factor = -reciprocal * value[e];
      for (int32_t f = x_start[column[e]], end = x_start[column[e] + 1]; f < end; ++f) {
        int32_t& entry = place[x_column[f]];
        if (entry < first) {
          if (size == room) return 0;
          entry = size++;
          x_column[entry] = x_column[f];
          x[entry] = 0;
        }
        x[entry] += factor * x[f];
      }
    }
    if (size == room) return 0;
    x_column[size] = i;
    x[size] = reciprocal;
    x_start[i + 1] = ++size;
  }
  return size;
} catch (const std::bad_alloc&) {
  return -1;
}

// Solves with LU or with its transpose, in place.
JAXPREC_EXPORT int32_t jaxprec_substitute(int32_t n, const int32_t* l_start, const int32_t* l_row, double* l,
                                          const int32_t* u_start, const int32_t* u_row, double* u,
                                          int32_t transposed, double* x) {
  const Csc L = {l_start, l_row, l}, U = {u_start, u_row, u};
  if (transposed) {
    for (int32_t c = 0; c < n; ++c)
      x[c] = (x[c] - Dot(U, U.start[c], U.start[c + 1] - 1, x)) / u[U.start[c + 1] - 1];
    for (int32_t c = n; c--;) x[c] -= Dot(L, L.start[c] + 1, L.start[c + 1], x);
  } else {
    for (int32_t c = 0; c < n; ++c) Subtract(L, L.start[c] + 1, L.start[c + 1], x[c], x);
    for (int32_t c = n; c--;) Subtract(U, U.start[c], U.start[c + 1] - 1, x[c] /= u[U.start[c + 1] - 1], x);
  }
  return 0;
}

}  // namespace jaxprec
