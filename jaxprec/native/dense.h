// The dense kernels of the multifrontal method, for vectors of V numbers. factors.cc instantiates them.
//
// Most fronts have a few dozen rows, so the loops have no scalar tails: a vector may reach up to kSlack - 1
// numbers past the end of a column, and every array has room for that.
#pragma once

#include <algorithm>
#include <cmath>

#include "instructions.h"

namespace jaxprec {

constexpr int kSlack = 8;
constexpr int kDepth = 192, kHeight = 240;  // of the block of L that a product keeps in the second cache

// A front, stored by columns, each with kSlack - 1 zeros or more under it. A symmetric front keeps only its
// lower triangle.
struct Dense {
  double* data;
  size_t stride;
  int order;
  bool is_symmetric;

  JAXPREC_INLINE double* At(int row, int column) const { return data + row + column * stride; }
};

struct Span {
  int first, last;
  JAXPREC_INLINE int size() const { return last - first; }
};

// The first `columns` of a unit lower triangle, in blocks of kSlack columns. A block is stored by columns
// from the row of its first diagonal entry down, and holds the pivots' reciprocals on the diagonal.
struct Trapezoid {
  double* data;
  int rows, columns;

  static size_t Size(size_t rows, size_t columns) {
    const size_t whole = columns / kSlack * kSlack;
    return whole * (2 * rows - whole + kSlack) / 2 + (columns - whole) * (rows - whole) + kSlack;
  }
  double At(int row, int column) const {
    const int first = column / kSlack * kSlack;
    return Block(first)[(column - first) * (rows - first) + row - first];
  }
  JAXPREC_INLINE double* Block(int column) const {
    return data + size_t(column) * (2 * rows - column + kSlack) / 2;
  }
};

// How far ahead a stream of blocks is prefetched: the processor's own prefetcher loses it between columns.
JAXPREC_INLINE ptrdiff_t Ahead(int height) { return 8 * std::max(kSlack * height, 512); }

template <int V>
struct DenseKernels {
  using S = Simd<double, 8 * V>;
  using Vector = typename S::Vector;
  using Mask = typename Simd<int64_t, 8 * V>::Vector;

  static JAXPREC_INLINE Vector Lanes() {
    Vector lanes = {};
    JAXPREC_EACH (i, V) lanes[i] = i;
    return lanes;
  }

  static JAXPREC_INLINE void Clear(Dense f, Span columns) {
    for (int j = columns.first; j < columns.last; ++j) {
      const int top = f.is_symmetric ? std::max(0, j - kSlack + 1) / V * V : 0;
      for (double *p = f.At(top, j), *end = f.At(0, j + 1); p < end; p += V) {
        S::At(p) = Vector{};
        asm("");  // or it becomes a call of memset
      }
    }
  }

  // The extend-add of some columns of what a child passes on. Its rows and columns go to the ascending
  // `places`, plus `shift`. Those that fall into one vector are spread over it by a shuffle.
  static JAXPREC_INLINE void Add(Dense from, Span columns, const int32_t* places, int shift, Dense to) {
    constexpr int kMost = 48;
    for (int i = from.is_symmetric ? columns.first : 0; i < from.order;) {
      Mask lanes[kMost];
      int source[kMost], target[kMost], count = 0;
      for (; count < kMost && i < from.order; ++count) {
        source[count] = i;
        target[count] = (places[i] + shift) & -V;
        lanes[count] = Mask{} + V;
        for (int lane; i < from.order && (lane = places[i] + shift - target[count]) < V; ++i)
          lanes[count][lane] = i - source[count];
      }
      for (int j = columns.first, first = 0; j < columns.last; ++j) {
        const int column = places[j] + shift;
        if (from.is_symmetric && first < count && target[first] + V <= column) ++first;
        const double* term = from.At(0, j);
        double* sum = to.At(0, column);
        for (int t = first; t < count; ++t)
          S::At(sum + target[t]) += Spread(S::At(term + source[t]), lanes[t]);
      }
    }
  }

  // x[lanes], with zero for a lane of V.
  static JAXPREC_INLINE Vector Spread(const Vector& x, const Mask& lanes) {
#ifdef __clang__
    Vector shuffled;
    JAXPREC_EACH (i, V) shuffled[i] = x[lanes[i] % V];
#else
    const Vector shuffled = __builtin_shuffle(x, lanes);
#endif
    return lanes < V ? shuffled : 0;
  }

  // Eliminates up to V columns on their diagonal. If an entry of L would exceed `most`, it changes nothing.
  static JAXPREC_INLINE bool Eliminate(Dense f, Span columns, double most) {
    const int width = columns.size(), height = f.order - columns.first;
    double* column[V];  // past the width, the last one is repeated and its results are overwritten
    Vector head[V], largest = {};
    double u[V][V] = {}, reciprocal[V] = {};
    const auto bound = [&](const Vector& l) JAXPREC_LAMBDA {
      const Vector size = l < 0 ? -l : l;
      largest = size > largest ? size : largest;
    };
    JAXPREC_EACH (c, V) {
      column[c] = f.At(columns.first, columns.first + std::min(c, width - 1));
      head[c] = S::At(column[c]);
    }
    JAXPREC_EACH (k, V) {
      if (k >= width) break;
      reciprocal[k] = 1 / head[k][k];
      if (!std::isnormal(reciprocal[k])) return false;
      const Vector l = Lanes() > k ? head[k] * reciprocal[k] : 0;
      JAXPREC_EACH (c, V) {
        if (c <= k) continue;
        u[k][c] = f.is_symmetric ? head[k][c] : head[c][k];
        head[c] -= l * u[k][c];
      }
      head[k] = Lanes() > k ? l : head[k];
      bound(l);
    }
    const auto solve = [&](int row, Vector* l) JAXPREC_LAMBDA {
      JAXPREC_EACH (c, V) {
        l[c] = S::At(column[c] + row);
        JAXPREC_EACH (k, c) l[c] -= l[k] * u[k][c];
        l[c] *= reciprocal[c];
      }
    };
    Vector l[V];
    if (!f.is_symmetric) {
      for (int row = V; row < height; row += V) {
        solve(row, l);
        JAXPREC_EACH (c, V) bound(l[c]);
      }
      JAXPREC_EACH (i, V)
        if (largest[i] > most) return false;
    }
    JAXPREC_EACH (c, V) S::At(column[V - 1 - c]) = head[V - 1 - c];
    for (int row = V; row < height; row += V) {
      solve(row, l);
      JAXPREC_EACH (c, V) S::At(column[V - 1 - c] + row) = l[V - 1 - c];
    }
    return true;
  }

  // Solves for the rows of U of up to V `pivots`.
  static JAXPREC_INLINE void SolveRows(Dense f, Span pivots, Span columns) {
    Vector l[V];
    JAXPREC_EACH (k, V) {
      const Vector column = S::At(f.At(pivots.first, std::min(pivots.first + k, pivots.last - 1)));
      l[k] = (Lanes() > k ? Lanes() : V) < pivots.size() ? column : 0;
    }
    for (int j = columns.first; j < columns.last; ++j) {
      Vector x = S::At(f.At(pivots.first, j));
      JAXPREC_EACH (k, V - 1) x -= l[k] * x[k];
      S::At(f.At(pivots.first, j)) = x;
    }
  }

  // C -= A B, for `Count` packed vectors of rows and up to V columns. B has these steps between its entries.
  template <int Count>
  static JAXPREC_INLINE void Tile(const double* a, const double* b, size_t down, size_t across, int depth,
                                  double* c, size_t stride, int columns) {
    Vector sum[V][Count] = {};
    if (depth > 32)
      JAXPREC_EACH (j, V)
        JAXPREC_EACH (i, Count) __builtin_prefetch(c + j * stride + i * V + V - 1, 1);
    for (int k = 0; k < depth; ++k, a += V, b += down) {
      Vector rows[Count];
      JAXPREC_EACH (i, Count) rows[i] = S::At(a + i * depth * V);
      JAXPREC_EACH (j, V)
        JAXPREC_EACH (i, Count) sum[j][i] += rows[i] * b[j * across];
    }
    JAXPREC_EACH (j, V) {
      if (j >= columns) break;
      JAXPREC_EACH (i, Count) S::At(c + j * stride + i * V) -= sum[j][i];
    }
  }

  // Subtracts what up to kDepth `pivots` contribute to up to kHeight `rows`.
  static JAXPREC_INLINE void Update(Dense f, Span pivots, Span rows, Span columns, double* packed) {
    const int depth = pivots.size(), tiles = (rows.size() + V - 1) / V;
    const auto is_inside = Lanes() < rows.size() - (tiles - 1) * V;
    alignas(64) double strip[kDepth * V], diagonal[kDepth];
    for (int k = 0; k < depth; ++k) {
      const double* column = f.At(rows.first, pivots.first + k);
      for (int t = 0; t < tiles - 1; ++t) S::At(packed + (t * depth + k) * V) = S::At(column + t * V);
      S::At(packed + ((tiles - 1) * depth + k) * V) = is_inside ? S::At(column + (tiles - 1) * V) : 0;
      diagonal[k] = *f.At(pivots.first + k, pivots.first + k);
    }
    if (f.is_symmetric) columns.last = std::min(columns.last, rows.last);
    for (int j = columns.first; j < columns.last; j += V) {
      const auto multiply = [&](int t, const double* b, size_t down, size_t across) JAXPREC_LAMBDA {
        const int width = columns.last - j;
        const double* a = packed + t * depth * V;
        double* c = f.At(rows.first + t * V, j);
        for (; t + 3 <= tiles; t += 3, a += 3 * depth * V, c += 3 * V)
          Tile<3>(a, b, down, across, depth, c, f.stride, width);
        if (tiles - t == 2) Tile<2>(a, b, down, across, depth, c, f.stride, width);
        if (tiles - t == 1) Tile<1>(a, b, down, across, depth, c, f.stride, width);
      };
      if (f.is_symmetric) {
        for (int k = 0; k < depth; ++k) S::At(strip + k * V) = S::At(f.At(j, pivots.first + k)) * diagonal[k];
        multiply(std::max(0, j - rows.first) / V, strip, V, 1);
      } else {
        multiply(0, f.At(pivots.first, j), 1, f.stride);
      }
    }
  }

  // Copies the blocks of some `columns` out of the front: those of L, and those of the transpose of D⁻¹U.
  static JAXPREC_INLINE void Store(Dense f, Span columns, Trapezoid lower, Trapezoid upper) {
    for (int first = columns.first; first < columns.last; first += kSlack) {
      const int width = std::min(kSlack, columns.last - first), height = f.order - first;
      double *const l = lower.Block(first), *const u = upper.Block(first), reciprocal[kSlack];
      for (int c = 0; c < width; ++c) {
        const double* from = f.At(first, first + c);
        double* to = l + c * height;
        int i = 0;
        for (; i + V <= height; i += V) {
          Prefetch(to + i, 4096);
          S::At(to + i) = S::At(from + i);
        }
        if (height >= V)
          S::At(to + height - V) = S::At(from + height - V);
        else
          S::At(to) = S::At(from);
        to[c] = reciprocal[c] = 1 / from[c];
      }
      if (f.is_symmetric) continue;
      for (int i = 0; i < height; ++i) {
        const double* from = f.At(first, first + i);
        Prefetch(u + i * width, Ahead(height));
        JAXPREC_EACH (c, kSlack)
          if (c < width) u[c * height + i] = from[c] * reciprocal[c];
      }
      for (int c = 0; c < width; ++c) u[c * height + c] = reciprocal[c];
    }
  }

  // x = D⁻¹L⁻¹x. The rows past the trapezoid's columns are left with what remains of the right-hand side.
  static JAXPREC_INLINE void Forward(Trapezoid L, double* x) {
    const auto block = [&](int first, int width) JAXPREC_LAMBDA {
      const double* l = L.Block(first);
      const int height = L.rows - first;
      double *const y = x + first, known[kSlack] = {};
      JAXPREC_EACH (c, kSlack) {
        if (c >= width) break;
        Prefetch(l + c * height, Ahead(height));
        known[c] = y[c];
        JAXPREC_EACH (k, c) known[c] -= l[k * height + c] * known[k];
        y[c] = known[c] * l[c * height + c];
      }
      for (int i = width; i < height; i += V) {
        Vector sum = S::At(y + i);
        JAXPREC_EACH (c, kSlack) {
          if (c >= width) break;
          Prefetch(l + c * height + i, Ahead(height));
          sum -= S::At(l + c * height + i) * known[c];
        }
        S::At(y + i) = sum;
      }
    };
    int first = 0;
    for (; first + kSlack <= L.columns; first += kSlack) block(first, kSlack);
    if (first < L.columns) block(first, L.columns - first);
  }

  // x = L⁻ᵀx, where the rows past the trapezoid's columns are known.
  static JAXPREC_INLINE void Backward(Trapezoid L, double* x) {
    S::At(x + L.rows) = Vector{};
    const auto block = [&](int first, int width) JAXPREC_LAMBDA {
      const double* l = L.Block(first);
      const int height = L.rows - first;
      double *const y = x + first, known[kSlack] = {};
      Vector sum[kSlack] = {};
      for (int i = width; i < height; i += V) {
        const Vector later = S::At(y + i);
        JAXPREC_EACH (c, kSlack) {
          if (c >= width) break;
          Prefetch(l + c * height + i, -Ahead(height));
          sum[c] += S::At(l + c * height + i) * later;
        }
      }
      JAXPREC_EACH (back, kSlack) {
        const int c = kSlack - 1 - back;
        if (c >= width) continue;
        Prefetch(l + c * height, -Ahead(height));
        known[c] = y[c] - Total(sum[c]);
        JAXPREC_EACH (k, back)
          if (kSlack - 1 - k < width) known[c] -= l[c * height + kSlack - 1 - k] * known[kSlack - 1 - k];
        y[c] = known[c];
      }
    };
    int first = L.columns / kSlack * kSlack;
    if (first < L.columns) block(first, L.columns - first);
    while (first > 0) block(first -= kSlack, kSlack);
  }

  static JAXPREC_INLINE double Total(const Vector& v) {
    using Pair = typename Simd<double, 16>::Vector;
    Pair sum = {v[0], v[1]};
    JAXPREC_EACH (i, V / 2 - 1) sum += Pair{v[2 * i + 2], v[2 * i + 3]};
    return sum[0] + sum[1];
  }
};

}  // namespace jaxprec
