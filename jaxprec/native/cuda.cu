// Runs products.h as one cooperative launch on XLA's stream.
//
// No thread waits for a value, only at barriers of the whole grid, and a cooperative launch either has all
// its blocks resident or is refused. So it cannot deadlock. The handler neither allocates, copies nor
// synchronises, so XLA may capture it in a CUDA graph.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "format.h"
#include "products.h"

namespace jaxprec {
namespace {

#ifndef JAXPREC_BLOCK
#define JAXPREC_BLOCK 512
#endif
constexpr int kBlock = JAXPREC_BLOCK;  // threads

struct DeviceGrid {
  __device__ uint64_t Warps() const { return uint64_t{gridDim.x} * (kBlock / kWarp); }

  // Successive warps go to different blocks, so that a small product still uses every multiprocessor.
  template <class F>
  __device__ void ForWarps(uint64_t count, F f) const {
    for (uint64_t warp = threadIdx.x / kWarp * gridDim.x + blockIdx.x; warp < count; warp += Warps()) f(warp);
  }

  template <class F>
  __device__ void ForLanes(F f) const {
    f(threadIdx.x % kWarp);
  }

  template <class Term, class Finish>
  __device__ void Sum(uint32_t low, uint32_t high, Term term, Finish finish) const {
    auto sum = term(threadIdx.x % kWarp);
    for (uint32_t bit = low; bit < high; bit *= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
    finish(threadIdx.x % kWarp, sum);
  }

  __device__ void Sync() const { cooperative_groups::this_grid().sync(); }
};

template <class T>
__global__ void __launch_bounds__(kBlock, 2) Kernel(const Job<T> job) {
  DeviceGrid grid;
  RunProducts(job, grid);
}

template <class T>
cudaError_t Launch(Job<T> job, cudaStream_t stream) {
  int device, processors, resident;
  if (auto e = cudaGetDevice(&device)) return e;
  if (auto e = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)) return e;
  if (auto e = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, Kernel<T>, kBlock, 0)) return e;
  const uint64_t useful = 1 + uint64_t{job.outputs} * job.k * 4 / kBlock;  // fewer blocks meet sooner
  const dim3 blocks(std::min<uint64_t>(useful, processors * std::min(resident, 2)));
  void* arguments[] = {&job};
  return cudaLaunchCooperativeKernel(Kernel<T>, blocks, dim3(kBlock), arguments, 0, stream);
}

ffi::Error Handler(cudaStream_t stream, ffi::RemainingArgs arguments, ffi::Result<ffi::AnyBuffer> x,
                   ffi::Result<ffi::AnyBuffer> work) {
  return WithJob(arguments, *x, *work, [stream](auto job) {
    const cudaError_t error = Launch(job, stream);
    if (error == cudaSuccess) return ffi::Error::Success();
    return ffi::Error::Internal(std::string("jaxprec's cuda kernel did not launch: ") +
                                cudaGetErrorString(error));
  });
}

}  // namespace

JAXPREC_EXPORT int32_t jaxprec_format() { return kFormat; }

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_products, Handler,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .RemainingArgs()
                                  .Ret<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>(),
                              {ffi::Traits::kCmdBufferCompatible});
#pragma GCC visibility pop

}  // namespace jaxprec
