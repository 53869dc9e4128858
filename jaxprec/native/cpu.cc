// Sparse products and triangular sweeps on compressed rows, as XLA FFI handlers.
#include <algorithm>
#include <cstdint>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

template <class T, int W>
static inline void Row(const int32_t* column, const T* value, int64_t lo, int64_t hi, const T* x,
                       uint32_t n, int64_t k, T* out) {
  T sum[W] = {};
  for (int64_t e = lo; e < hi; ++e) {
    const T* row = x + std::min<uint32_t>(column[e], n - 1) * k;
    for (int c = 0; c < W; ++c) sum[c] += value[e] * row[c];
  }
  std::copy_n(sum, W, out);
}

// mode 0: y = A x. Modes 1 and -1: y = x, then y[i] = A[i] y for ascending or descending i.
template <class T>
static void Run(const int32_t* start, const int32_t* column, const T* value, int64_t entries, const T* x,
                T* y, int64_t n, int64_t k, int64_t mode) {
  if (mode) std::copy_n(x, n * k, y), x = y;
  for (int64_t step = 0; step < n; ++step) {
    int64_t i = mode < 0 ? n - 1 - step : step, c = 0;
    int64_t lo = std::max(start[i], 0), hi = std::min<int64_t>(start[i + 1], entries);
    for (; c + 8 <= k; c += 8) Row<T, 8>(column, value, lo, hi, x + c, n, k, y + i * k + c);
    for (; c < k; ++c) Row<T, 1>(column, value, lo, hi, x + c, n, k, y + i * k + c);
  }
}

static ffi::Error Rows(ffi::BufferR1<ffi::S32> start, ffi::BufferR1<ffi::S32> column, ffi::AnyBuffer value,
                       ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y, int64_t mode) {
  int64_t n = x.dimensions()[0], k = x.dimensions()[1], entries = value.element_count();
  if (x.element_type() == ffi::F32)
    Run(start.typed_data(), column.typed_data(), value.typed_data<float>(), entries, x.typed_data<float>(),
        y->typed_data<float>(), n, k, mode);
  else
    Run(start.typed_data(), column.typed_data(), value.typed_data<double>(), entries,
        x.typed_data<double>(), y->typed_data<double>(), n, k, mode);
  return ffi::Error::Success();
}

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_rows, Rows,
                              ffi::Ffi::Bind().Arg<ffi::BufferR1<ffi::S32>>().Arg<ffi::BufferR1<ffi::S32>>()
                                  .Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>()
                                  .Attr<int64_t>("mode"));
#pragma GCC visibility pop
