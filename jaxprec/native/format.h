// The CPU backend's storage, which layout.cc writes and sweep.h reads.
//
// Rows are solved four at a time, in place: x[row] = (x[row] + sum of coefficient * x[column]) * scale, where
// a coefficient is a negated entry and the scale is the diagonal's reciprocal. A group is a stretch of each
// of two streams:
//
//   index                                   value (in vectors, with a lane for each row)
//   four rows
//   `shared` columns, an even number        `shared` vectors: columns that several of the rows have
//   `own` times four columns                `own` vectors: each lane has a column of its own
//                                           the scales
//                                           if `coupled`, three vectors: the columns of the first three rows
//
// Groups of one shape form a run, headed in `index` by their number, `shared + coupled` and `own`. Padding
// has zero coefficients and the first row's number.
#pragma once

#include <cstdint>

#define JAXPREC_EXPORT extern "C" __attribute__((visibility("default")))

namespace jaxprec {

constexpr int kLanes = 4, kHeader = 3;

// Whole runs, which may start once the first `after` tasks are done.
struct Task {
  uint32_t index_begin, index_end, value_begin, after;
};

}  // namespace jaxprec
