// The CPU backend's storage, which layout.cc writes and sweep.h reads.
//
// Rows are solved four at a time, in place: x[row] = (x[row] + sum of coefficient * x[column]) * scale, where
// a coefficient is a negated entry and the scale is the diagonal's reciprocal. A group is a stretch of each
// of two streams:
//
//   index                         value (in vectors, with a lane for each row)
//   four rows
//   `own` times four columns      `own` vectors: each lane has a column of its own
//   `shared` columns              `shared` vectors: columns that several of the rows have
//                                 if `scaled`, the scales
//                                 if `coupled`, six numbers: the strict triangle among the four rows, by rows
//
// So that loops need no remainders, `shared` is a multiple of four. And `own` is even, unless it is at most
// kShort in a group that has nothing else.
//
// Groups of one shape form a run, which has a `Header` in `index`. Its indices have 32 bits if it is `wide`,
// and otherwise 16, counted from its base; a group takes whole words. Padding has zero coefficients and the
// first row's number. A row may be solved in two parts, of which only the last is scaled.
#pragma once

#include <cstddef>
#include <cstdint>

#define JAXPREC_EXPORT extern "C" __attribute__((visibility("default")))

namespace jaxprec {

constexpr int kFormat = 6;  // the version of these structures and of the routines' arguments
constexpr int kLanes = 4, kCouplings = 6, kShort = 6;
constexpr int kNarrow = 1 << 16, kBaseUnit = 1 << 11;  // in rows

struct __attribute__((may_alias)) Header {
  uint32_t groups : 10, base : 19, wide : 1, scaled : 1, coupled : 1;
  uint32_t own, shared;

  size_t Words() const {  // of one group
    const size_t indices = kLanes * (size_t{1} + own) + shared;
    return wide ? indices : (indices + 1) / 2;
  }
  size_t Values() const { return kLanes * (size_t{own} + shared + scaled) + kCouplings * coupled; }
};
constexpr int kHeader = sizeof(Header) / 4;

// Whole runs. Tasks of one phase are independent, and phase 0 ends the list, where the values end. A task may
// also load the rows from `first` to `last` from b before its runs, or store them in x afterwards.
struct Task {
  uint32_t phase, index_begin, index_end, value_begin, first, last, loads, stores;
};

}  // namespace jaxprec
