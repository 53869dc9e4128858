// The CUDA kernel: a list of sparse products in one grid, with a barrier after each. linalg/cuda.py describes
// the arrays.
//
// A small product waits on memory's latency, and not on its bandwidth. So the barrier is split: between
// arriving and waiting, a lane reads its first entries of the next product, which no thread changes.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>
#include <utility>

namespace jaxprec {

#ifndef JAXPREC_BLOCK
#define JAXPREC_BLOCK 1024
#endif
constexpr uint32_t kBlock = JAXPREC_BLOCK;  // threads. One block on each multiprocessor meets soonest.
constexpr uint32_t kWarp = 32;
constexpr uint32_t kDepth = 4;  // the entries that a lane has in flight

// The kernel's arguments: the arrays of linalg/cuda.py's `Products`, and their sizes.
template <class T>
struct Job {
  const uint32_t *gather, *scatter, *bounds, *bundle, *target, *start, *column;
  const T *value, *b;
  T *x, *work;
  uint32_t inputs, outputs, k, slots;
  uint32_t pitch;                    // the work array's columns: k, rounded up to whole tiles
  uint32_t products, rows, entries;  // capacities
};

// Adjacent columns of one row of the work array, which one lane reads at once.
template <class T, int kWidth>
struct alignas(kWidth == 1 ? sizeof(T) : 16) Tile {
  T column[kWidth];
};

__device__ inline uint32_t AtMost(uint32_t a, uint32_t b) { return a < b ? a : b; }

// One lane's part of a row's sum: every `stride`th entry from `next` to `end`, for one tile.
template <class T, int kWidth>
class Partial {
 public:
  __device__ explicit Partial(const Job<T>& job) : job(job) {}

  // A warp's `task` is a bundle of rows and a tile. The rows share its lanes equally.
  __device__ void Begin(uint32_t first_bundle, uint32_t task) {
    const uint32_t tiles = kWidth == 1 ? 1 : job.pitch / kWidth, lane = threadIdx.x % kWarp;
    const uint32_t* bundle = job.bundle + AtMost(first_bundle + task / tiles, job.rows - 1);
    const uint32_t first = bundle[0], last = AtMost(bundle[1], job.rows);
    const uint32_t shift = __clz(AtMost(last - first - 1, kWarp - 1)) - __clz(kWarp - 1);
    const uint32_t row = first + (lane >> shift);
    stride = 1 << shift;
    work = job.work + task % tiles * kWidth;
    if (row < last) {
      end = AtMost(job.start[row + 1], job.entries);
      next = AtMost(job.start[row], end) + lane % stride;
      if (lane % stride == 0) target = Row(job.target[row]);
    }
    Fetch();
  }

  // Adds the row's sum to its target. Every lane of the warp takes part.
  __device__ void Add() {
    Values sum = target ? *target : Values{};
    while (next < end) {
      Values x[kDepth];
#pragma unroll
      for (uint32_t d = 0; d < kDepth; ++d) x[d] = Has(d) ? *Row(column[d]) : Values{};
#pragma unroll
      for (uint32_t d = 0; d < kDepth; ++d)
        for (int j = 0; j < kWidth; ++j) sum.column[j] += value[d] * x[d].column[j];
      next += kDepth * stride;
      Fetch();
    }
    for (uint32_t bit = 1; bit < stride; bit *= 2)
      for (T& part : sum.column) part += __shfl_xor_sync(0xffffffff, part, bit);
    if (target) *target = sum;
  }

 private:
  using Values = Tile<T, kWidth>;

  __device__ bool Has(uint32_t d) const { return next + d * stride < end; }

  __device__ Values* Row(uint32_t slot) const {
    return reinterpret_cast<Values*>(work +
                                     uint64_t{AtMost(slot, job.slots - 1)} * (kWidth == 1 ? 1 : job.pitch));
  }

  __device__ void Fetch() {
#pragma unroll
    for (uint32_t d = 0; d < kDepth; ++d) {
      column[d] = Has(d) ? __ldg(job.column + next + d * stride) : 0;
      value[d] = Has(d) ? __ldg(job.value + next + d * stride) : 0;
    }
  }

  const Job<T>& job;
  T* work = nullptr;
  Values* target = nullptr;  // only in the first lane of a row
  uint32_t next = 0, end = 0, stride = 1, column[kDepth] = {};
  T value[kDepth] = {};
};

// f(row, column) for every element of an array with these rows and columns.
template <class F>
__device__ void ForElements(uint32_t rows, uint32_t columns, F f) {
  const uint32_t thread = blockIdx.x * kBlock + threadIdx.x, threads = gridDim.x * kBlock;
  const uint32_t lanes = AtMost(1u << (31 - __clz(columns)), kWarp);  // side by side in one row
#pragma unroll 4
  for (uint64_t i = thread / lanes; i < rows; i += threads / lanes)
    for (uint32_t j = thread % lanes; j < columns; j += lanes) f(i, j);
}

// A warp's number. Teams of neighbours, which share what they read, go to different blocks, so that a small
// product uses every multiprocessor. A block's first warp comes last, as it also watches the barrier.
__device__ inline uint32_t WarpNumber() {
  constexpr uint32_t warps = kBlock / kWarp, team = warps < 4 ? warps : 4;
  const uint32_t in_block = warps - 1 - threadIdx.x / kWarp;
  return (in_block / team * gridDim.x + blockIdx.x) * team + in_block % team;
}

// Every thread reads the same `bounds`, so all of them reach the same barriers.
template <class T, int kWidth>
__global__ void __launch_bounds__(kBlock, 1) Products(const __grid_constant__ Job<T> job) {
  const auto grid = cooperative_groups::this_grid();
  const uint32_t warp = WarpNumber(), warps = gridDim.x * (kBlock / kWarp), tiles = job.pitch / kWidth;
  ForElements(job.slots, job.pitch, [&](uint64_t i, uint32_t j) {
    const bool is_given = i < job.inputs && j < job.k;
    job.work[i * job.pitch + j] =
        is_given ? __ldg(job.b + uint64_t{AtMost(__ldg(job.gather + i), job.inputs - 1)} * job.k + j) : 0;
  });

  uint32_t first = job.bounds[0], last = job.bounds[1];
  for (uint32_t p = 1; p < job.products && first < last && last <= job.rows; ++p) {
    auto token = grid.barrier_arrive();
    const uint32_t after = job.bounds[p + 1], tasks = (last - first) * tiles;
    Partial<T, kWidth> early(job);
    if (warp < tasks) early.Begin(first, warp);
    grid.barrier_wait(std::move(token));
    if (warp < tasks) early.Add();
    for (uint32_t task = warp + warps; task < tasks; task += warps) {
      Partial<T, kWidth> partial(job);
      partial.Begin(first, task);
      partial.Add();
    }
    first = last;
    last = after;
  }
  grid.sync();

  ForElements(job.outputs, job.k, [&](uint64_t i, uint32_t j) {
    job.x[i * job.k + j] = job.work[uint64_t{AtMost(__ldg(job.scatter + i), job.slots - 1)} * job.pitch + j];
  });
}

}  // namespace jaxprec
