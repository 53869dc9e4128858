// Loops over the rows of dense arrays: permuting them, and multiplying them by a sparse matrix.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "sweep.h"

namespace jaxprec {

// For i in [begin, end), copies `columns` numbers from row order[i] of `from` to row i of `to`; or if it
// `scatters`, from row i to row order[i].
template <class T>
struct Copy {
  const uint32_t* order;
  const T* from;
  T* to;
  size_t n, from_stride, to_stride, columns, begin, end;
  bool scatters;
  JAXPREC_INLINE size_t Other(size_t i) const { return std::min<size_t>(order[i], n - 1); }
};

constexpr size_t kAhead = 16;  // rows

#ifdef __x86_64__
// Whole cache lines scattered over an array too large for the cache are written without being read first.
template <class T>
JAXPREC_INLINE bool StreamRows(const Copy<T>& c) {
  const size_t offsets = reinterpret_cast<uintptr_t>(c.to) | (c.to_stride | c.columns) * sizeof(T);
  if (!c.scatters || offsets % 64 || c.n * c.to_stride * sizeof(T) < 2 << 20) return false;
  for (size_t i = c.begin; i < c.end; ++i) {
    const T* from = c.from + i * c.from_stride;
    T* to = c.to + c.Other(i) * c.to_stride;
    for (size_t j = 0; j < c.columns; j += 16 / sizeof(T))
      _mm_stream_ps(reinterpret_cast<float*>(to + j), _mm_loadu_ps(reinterpret_cast<const float*>(from + j)));
  }
  _mm_sfence();
  return true;
}
#endif

template <class T, int Bytes>
JAXPREC_INLINE void CopyRows(Copy<T> c) {
  using S = Simd<T, Bytes>;
  constexpr size_t kLine = 64 / sizeof(T);
  if (c.from_stride == 1 && c.to_stride == 1 && !c.scatters) {
#pragma GCC unroll 4
    for (size_t i = c.begin; i < c.end; ++i) c.to[i] = c.from[c.Other(i)];
    return;
  }
#ifdef __x86_64__
  if (StreamRows(c)) return;
#endif
  auto source = [&](size_t i) { return c.from + (c.scatters ? i : c.Other(i)) * c.from_stride; };
  auto target = [&](size_t i) { return c.to + (c.scatters ? c.Other(i) : i) * c.to_stride; };
  for (size_t i = c.begin; i < c.end; ++i) {
    const size_t ahead = std::min(i + kAhead, c.end - 1);
    for (size_t j = 0; j < c.columns; j += kLine)
      __builtin_prefetch(source(ahead) + j), __builtin_prefetch(target(ahead) + j, 1);
    const T* from = source(i);
    T* to = target(i);
    size_t j = 0;
    for (; j + S::kSize <= c.columns; j += S::kSize) S::At(to + j) = S::At(from + j);
    for (; j < c.columns; ++j) to[j] = from[j];
  }
}

// Rows [begin, end) of y = A x, for A in compressed rows and x of shape (n, k). A need not be square.
template <class T>
struct Product {
  const uint32_t *start, *column;
  const T *value, *x;
  T* y;
  size_t entries, n, k, begin, end;
};

template <class T, int Bytes, int Count>
JAXPREC_INLINE size_t MultiplyColumns(const Product<T>& p, size_t row, size_t j) {
  using S = Simd<T, Bytes>;
  const size_t first = p.start[row], last = std::min<size_t>(p.start[row + 1], p.entries);
  for (; j + Count * S::kSize <= p.k; j += Count * S::kSize) {
    typename S::Vector sum[Count] = {};
    for (size_t e = first; e < last; ++e) {
      const T* x = p.x + std::min<size_t>(p.column[e], p.n - 1) * p.k + j;
      JAXPREC_EACH(i, Count) sum[i] += p.value[e] * S::At(x + i * S::kSize);
    }
    JAXPREC_EACH(i, Count) S::At(p.y + row * p.k + j + i * S::kSize) = sum[i];
  }
  return j;
}

template <class T, int Bytes>
JAXPREC_INLINE void Multiply(Product<T> p) {
  for (size_t row = p.begin; row < p.end; ++row) {
    size_t j = 0;
    if (p.k > 1) j = MultiplyColumns<T, Bytes, 1>(p, row, MultiplyColumns<T, Bytes, 4>(p, row, 0));
    for (const size_t last = std::min<size_t>(p.start[row + 1], p.entries); j < p.k; ++j) {
      T sum = 0;
      for (size_t e = p.start[row]; e < last; ++e)
        sum += p.value[e] * p.x[std::min<size_t>(p.column[e], p.n - 1) * p.k + j];
      p.y[row * p.k + j] = sum;
    }
  }
}

}  // namespace jaxprec
