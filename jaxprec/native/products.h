// The CUDA backend's whole schedule and indexing. linalg/cuda.py describes the arrays.
//
// It is written against a `Grid`, which cuda.cu implements with warps:
//   Warps()                          how many warps there are
//   ForWarps(count, f)               f(warp) for every warp below count, in any order
//   ForLanes(f)                      f(lane) for the 32 lanes of the current warp
//   Sum(low, high, term, finish)     finish(lane, sum of term(other)), over the lanes `other` that differ
//                                    from `lane` only in the bits from `low` up to, not including, `high`
//   Sync()                           waits for every warp, and makes their writes visible
#pragma once

#include <cstdint>

#include "xla/ffi/api/ffi.h"

#ifdef __CUDACC__
#define JAXPREC_DEVICE __device__ __forceinline__
#else
#define JAXPREC_DEVICE inline
#endif

namespace jaxprec {

constexpr uint32_t kWarp = 32;

template <class T>
struct Job {
  const uint32_t *gather, *scatter, *bounds, *target, *start, *column;
  const T *value, *b;
  T *x, *work;
  uint32_t inputs, outputs, k, slots, products, rows, entries;  // the last three are capacities
};

JAXPREC_DEVICE uint32_t AtMost(uint32_t a, uint32_t b) { return a < b ? a : b; }

// f(row, column) for every element of a (rows, k) array.
template <class Grid, class F>
JAXPREC_DEVICE void ForElements(Grid& grid, uint32_t rows, uint32_t k, F f) {
  const uint64_t count = uint64_t{rows} * k;
  grid.ForWarps((count + kWarp - 1) / kWarp, [&](uint64_t warp) {
    grid.ForLanes([&](uint32_t lane) {
      const uint64_t i = warp * kWarp + lane;
      if (i < count) f(i / k, i % k);
    });
  });
}

// One product. A warp takes `columns` adjacent right-hand sides of `rows` rows, with `split` lanes to each
// sum.
template <class T, class Grid>
JAXPREC_DEVICE void Product(const Job<T>& job, Grid& grid, uint32_t first, uint32_t last) {
  const uint64_t k = job.k, sums = (last - first) * k;
  const uint32_t length = (job.start[last] - job.start[first]) / (last - first);
  uint32_t columns = 1, split = 1;
  while (columns < k && columns < 8) columns *= 2;
  // Split the sums while threads would otherwise idle, or while that makes narrow reads of long rows wider.
  while (columns * split < kWarp && (sums * split < grid.Warps() * kWarp || (k < 8 && 4 * split < length)))
    split *= 2;
  while (columns < k && columns * split < kWarp) columns *= 2;
  const uint32_t rows = kWarp / (columns * split), tiles = (k + columns - 1) / columns;

  grid.ForWarps(uint64_t{(last - first + rows - 1) / rows} * tiles, [&](uint64_t warp) {
    const uint32_t top = first + warp / tiles * rows, left = warp % tiles * columns;
    auto term = [&](uint32_t lane) {
      const uint32_t row = top + lane / (columns * split), j = left + lane % columns;
      T sum = 0;
      if (row >= last || j >= k) return sum;
      const uint32_t end = AtMost(job.start[row + 1], job.entries);
      for (uint32_t e = AtMost(job.start[row], end) + lane / columns % split; e < end; e += split)
        sum += job.value[e] * job.work[AtMost(job.column[e], job.slots - 1) * k + j];
      return sum;
    };
    grid.Sum(columns, columns * split, term, [&](uint32_t lane, T sum) {
      const uint32_t row = top + lane / (columns * split), j = left + lane % columns;
      if (row < last && j < k && lane / columns % split == 0)
        job.work[AtMost(job.target[row], job.slots - 1) * k + j] += sum;
    });
  });
}

// Every thread reads the same `bounds`, so all of them reach the same barriers.
template <class T, class Grid>
JAXPREC_DEVICE void RunProducts(const Job<T>& job, Grid& grid) {
  const uint64_t k = job.k;
  ForElements(grid, job.slots, k, [&](uint64_t i, uint32_t j) {
    job.work[i * k + j] = i < job.inputs ? job.b[AtMost(job.gather[i], job.inputs - 1) * k + j] : T{0};
  });
  grid.Sync();
  for (uint32_t p = 0; p < job.products; ++p) {
    const uint32_t first = job.bounds[p], last = job.bounds[p + 1];
    if (last <= first || last > job.rows) break;
    Product(job, grid, first, last);
    grid.Sync();
  }
  ForElements(grid, job.outputs, k, [&](uint64_t i, uint32_t j) {
    job.x[i * k + j] = job.work[AtMost(job.scatter[i], job.slots - 1) * k + j];
  });
}

namespace ffi = xla::ffi;
using Indices = ffi::Buffer<ffi::U32>;

// Checks the FFI call's arguments and calls launch(job), in their precision.
template <class Launch>
ffi::Error WithJob(ffi::RemainingArgs arguments, ffi::AnyBuffer x, ffi::AnyBuffer work, Launch launch) {
  const ffi::Error misfit = ffi::Error::InvalidArgument("jaxprec: the operand does not fit the matrix");
  if (arguments.size() != 8) return misfit;
  const uint32_t* index[6];
  size_t size[6];
  for (int i = 0; i < 6; ++i) {
    auto buffer = arguments.get<Indices>(i);
    if (buffer.has_error()) return buffer.error();
    index[i] = buffer->typed_data(), size[i] = buffer->element_count();
  }
  const ffi::AnyBuffer value = *arguments.get<ffi::AnyBuffer>(6), b = *arguments.get<ffi::AnyBuffer>(7);
  const ffi::DataType type = value.element_type();
  for (const ffi::AnyBuffer& array : {b, x, work})
    if (array.element_type() != type || array.dimensions().size() != 2 || array.element_count() == 0 ||
        array.dimensions()[1] != b.dimensions()[1] || array.dimensions()[1] >> 31 ||
        array.dimensions()[0] >> 32)
      return misfit;
  if (size[0] != size_t(b.dimensions()[0]) || size[1] != size_t(x.dimensions()[0]) || size[2] == 0 ||
      size[4] != size[3] + 1 || size[5] != value.element_count() || (type != ffi::F32 && type != ffi::F64))
    return misfit;
  auto as = [&](auto zero) {
    using T = decltype(zero);
    return launch(Job<T>{index[0], index[1], index[2], index[3], index[4], index[5], value.typed_data<T>(),
                         b.typed_data<T>(), x.typed_data<T>(), work.typed_data<T>(), uint32_t(size[0]),
                         uint32_t(size[1]), uint32_t(b.dimensions()[1]), uint32_t(work.dimensions()[0]),
                         uint32_t(size[2] - 1), uint32_t(size[3]), uint32_t(size[5])});
  };
  return type == ffi::F32 ? as(0.0f) : as(0.0);
}

}  // namespace jaxprec
