// Adds one patch's polynomial, times its window, to the values and gradients at a sample's points.
//
// The polynomial is a sum of products of Chebyshev polynomials. It is summed one axis at a time (sum
// factorisation), for a block of points at once, so no table of features is ever made.
#include <algorithm>
#include <new>
#include <vector>

#include "instructions.h"

namespace jaxprec {
namespace {

constexpr int kBlock = 16, kTerms = 32;  // points at once; the most polynomials along an axis

// The arrays are those of `Sample` and `Patch`, in C order.
struct Sample {
  size_t cells, points, jacobians, corners;  // the last three in each cell
  const double *x, *inverse, *linear;
  double* jets;
};

struct Patch {
  size_t cells, features, columns;
  const int64_t *rows, *degrees;
  const double *window, *centre, *axes, *weights;
};

template <int D, int Bytes>
struct Blend {
  using Vector = typename Simd<double, Bytes>::Vector;
  static constexpr int kVectors = kBlock * sizeof(double) / Bytes;
  union alignas(64) Block {
    Vector v[kVectors];
    double each[kBlock];
  };

  const Sample& sample;
  const Patch& patch;
  std::vector<int> lengths;     // of each sum, in the order in which `Sum` meets them
  std::vector<double> weights;  // in that order too, a column after another
  int terms = 2;
  size_t places[kBlock] = {};
  Block x[D] = {}, window[1 + D] = {}, T[D][kTerms], slopes[D][kTerms];

  // The features are a lower set, so in lexicographic order a sum starts wherever the later degrees are zero.
  void Arrange() {
    std::vector<const int64_t*> order;
    for (size_t k = 0; k < patch.features; ++k) order.push_back(patch.degrees + D * k);
    std::sort(order.begin(), order.end(),
              [](auto a, auto b) { return std::lexicographical_compare(a, a + D, b, b + D); });
    size_t open[D] = {};
    for (const int64_t* degrees : order) {
      int axis = D;
      while (axis && !degrees[axis - 1]) --axis;
      if (axis) terms = std::max(terms, ++lengths[open[axis - 1]]);
      for (; axis < D; ++axis) open[axis] = lengths.size(), lengths.push_back(1);
    }
    for (size_t column = 0; column < patch.columns; ++column)
      for (const int64_t* degrees : order)
        weights.push_back(patch.weights[(degrees - patch.degrees) / D * patch.columns + column]);
  }

  // The sum over the axes from `A` on, and then its derivatives along those.
  template <int A>
  JAXPREC_INLINE void Sum(const int*& length, const double*& weight, Vector (&jet)[1 + D - A][kVectors]) {
    JAXPREC_EACH(j, 1 + D - A) JAXPREC_EACH(v, kVectors) jet[j][v] = Vector{};
    for (int n = 0, count = *length++; n < count; ++n) {
      if constexpr (A + 1 == D) {
        const double w = *weight++;
        JAXPREC_EACH(v, kVectors) jet[0][v] += w * T[A][n].v[v], jet[1][v] += w * slopes[A][n].v[v];
      } else {
        Vector inner[D - A][kVectors];
        Sum<A + 1>(length, weight, inner);
        JAXPREC_EACH(v, kVectors) {
          jet[1][v] += slopes[A][n].v[v] * inner[0][v];
          JAXPREC_EACH(j, D - A) jet[j + !!j][v] += T[A][n].v[v] * inner[j][v];
        }
      }
    }
  }

  JAXPREC_INLINE void AddBlock(int count) {
    for (int a = 0; a < D; ++a) {
      Vector z[kVectors] = {};
      JAXPREC_EACH(v, kVectors) {
        JAXPREC_EACH(i, D) z[v] += (x[i].v[v] - patch.centre[i]) * patch.axes[i * D + a];
        T[a][0].v[v] = slopes[a][1].v[v] = Vector{} + 1, T[a][1].v[v] = z[v], slopes[a][0].v[v] = Vector{};
      }
      for (int n = 2; n < terms; ++n) JAXPREC_EACH(v, kVectors) {
          T[a][n].v[v] = 2 * z[v] * T[a][n - 1].v[v] - T[a][n - 2].v[v];
          slopes[a][n].v[v] = 2 * (z[v] * slopes[a][n - 1].v[v] + T[a][n - 1].v[v]) - slopes[a][n - 2].v[v];
        }
    }
    const double* weight = weights.data();
    for (size_t column = 0; column < patch.columns; ++column) {
      const int* length = lengths.data();
      Vector jet[1 + D][kVectors];
      Sum<0>(length, weight, jet);
      JAXPREC_EACH(j, 1 + D) {
        Block product;
        JAXPREC_EACH(v, kVectors) {
          product.v[v] = window[j].v[v] * jet[0][v];
          if (j) JAXPREC_EACH(a, D) product.v[v] += window[0].v[v] * patch.axes[(j - 1) * D + a] * jet[1 + a][v];
        }
        double* const out = sample.jets + (j * patch.columns + column) * sample.cells * sample.points;
        for (int p = 0; p < count; ++p) out[places[p]] += product.each[p];
      }
    }
  }

  JAXPREC_INLINE void Add() {
    Arrange();
    const size_t q = sample.points, corners = sample.corners;
    int count = 0;
    for (size_t cell = 0; cell < patch.cells; ++cell) {
      const size_t row = patch.rows[cell];
      const auto height = [&](int j, size_t point) {
        double sum = 0;
        for (size_t v = 0; v < corners; ++v)
          sum += patch.window[cell * corners + v] * sample.linear[(j * corners + v) * q + point];
        return sum;
      };
      double gradient[D] = {};
      for (size_t point = 0; point < q; ++point) {
        if (point < sample.jacobians) {
          std::fill_n(gradient, D, 0);
          JAXPREC_EACH(a, D) {
            const double slope = height(1 + a, point);
            JAXPREC_EACH(i, D)
            gradient[i] += slope * sample.inverse[((a * D + i) * sample.cells + row) * sample.jacobians + point];
          }
        }
        places[count] = row * q + point, window[0].each[count] = height(0, point);
        JAXPREC_EACH(i, D) {
          x[i].each[count] = sample.x[(i * sample.cells + row) * q + point];
          window[1 + i].each[count] = gradient[i];
        }
        if (++count == kBlock) AddBlock(count), count = 0;
      }
    }
    if (count) AddBlock(count);
  }
};

template <int Bytes>
JAXPREC_INLINE void Add(int dim, const Sample& sample, const Patch& patch) {
  dim == 1   ? Blend<1, Bytes>{sample, patch}.Add()
  : dim == 2 ? Blend<2, Bytes>{sample, patch}.Add()
             : Blend<3, Bytes>{sample, patch}.Add();
}

void Portable(int dim, const Sample& s, const Patch& p) { Add<16>(dim, s, p); }
JAXPREC_AVX2 void Avx2(int dim, const Sample& s, const Patch& p) { Add<32>(dim, s, p); }

}  // namespace

// `sizes` are those of the two structures, in their order. Returns 1 if it declines a degree as too high.
JAXPREC_EXPORT int jaxprec_add_patch(int dim, const int64_t* sizes, const double* x, const double* inverse,
                                     const double* linear, double* jets, const int64_t* rows,
                                     const int64_t* degrees, const double* window, const double* centre,
                                     const double* axes, const double* weights) try {
  const size_t* n = reinterpret_cast<const size_t*>(sizes);
  if (*std::max_element(degrees, degrees + dim * n[5]) >= kTerms) return 1;
  (jaxprec_vector_bytes(0) > 16 ? Avx2 : Portable)(dim, {n[0], n[1], n[2], n[3], x, inverse, linear, jets},
                                                   {n[4], n[5], n[6], rows, degrees, window, centre, axes, weights});
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

}  // namespace jaxprec
