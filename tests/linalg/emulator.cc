// The CUDA handler with loops in place of warps, so that its schedule and indexing run on a CPU.
#include <array>

#include "products.h"

namespace jaxprec {

struct HostGrid {
  uint64_t warps;
  bool backwards;

  uint64_t Warps() const { return warps; }

  template <class F>
  void ForWarps(uint64_t count, F f) const {
    for (uint64_t warp = 0; warp < count; ++warp) f(backwards ? count - 1 - warp : warp);
  }

  template <class F>
  void ForLanes(F f) const {
    for (uint32_t lane = 0; lane < kWarp; ++lane) f(lane);
  }

  template <class Term, class Finish>
  void Sum(uint32_t low, uint32_t high, Term term, Finish finish) const {
    std::array<decltype(term(0)), kWarp> sum;
    ForLanes([&](uint32_t lane) { sum[lane] = term(lane); });
    for (uint32_t bit = low; bit < high; bit *= 2)
      ForLanes([&, before = sum](uint32_t lane) { sum[lane] += before[lane ^ bit]; });
    ForLanes([&](uint32_t lane) { finish(lane, sum[lane]); });
  }

  void Sync() const {}
};

static HostGrid grid = {64, false};

extern "C" void set_grid(int warps, int backwards) { grid = {uint64_t(warps), backwards != 0}; }

static ffi::Error Handler(ffi::RemainingArgs arguments, ffi::Result<ffi::AnyBuffer> x,
                          ffi::Result<ffi::AnyBuffer> work) {
  return WithJob(arguments, *x, *work, [](auto job) {
    RunProducts(job, grid);
    return ffi::Error::Success();
  });
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_products, Handler,
                              ffi::Ffi::Bind().RemainingArgs().Ret<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

}  // namespace jaxprec
