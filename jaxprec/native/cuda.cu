// Runs products.h as one cooperative launch on XLA's stream.
//
// No thread waits for a value, only at barriers of the whole grid, and a cooperative launch either has all
// its blocks resident or is refused. So it cannot deadlock. The handler neither allocates, copies nor
// synchronises, so XLA may capture it in a CUDA graph.
#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "format.h"
#include "products.h"
#include "xla/ffi/api/ffi.h"

namespace jaxprec {
namespace {

namespace ffi = xla::ffi;

constexpr int kTile = 4;  // the columns in a tile, if there is more than one

template <class T>
cudaError_t Launch(Job<T> job, cudaStream_t stream) {
  const auto kernel = job.pitch == 1 ? Products<T, 1> : Products<T, kTile>;
  int device, processors;
  if (auto e = cudaGetDevice(&device)) return e;
  if (auto e = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)) return e;
  const uint64_t useful = 1 + uint64_t{job.outputs} * job.k * 8 / kBlock;  // fewer blocks meet sooner
  const dim3 blocks(std::min<uint64_t>(useful, processors));
  void* arguments[] = {&job};
  return cudaLaunchCooperativeKernel(kernel, blocks, dim3(kBlock), arguments, 0, stream);
}

// Checks that the arrays fit one another, and launches the kernel.
template <class T>
ffi::Error Run(cudaStream_t stream, ffi::RemainingArgs arguments, ffi::AnyBuffer x, ffi::AnyBuffer work) {
  const ffi::Error misfit = ffi::Error::InvalidArgument("jaxprec: the operand does not fit the matrix");
  enum { kGather, kScatter, kBounds, kBundle, kTarget, kStart, kColumn, kValue, kB, kArguments };
  if (arguments.size() != kArguments) return misfit;
  const uint32_t* index[kValue];
  uint32_t size[kValue];
  for (int i = 0; i < kValue; ++i) {
    auto buffer = arguments.get<ffi::Buffer<ffi::U32>>(i);
    if (buffer.has_error()) return buffer.error();
    if (buffer->element_count() >> 31) return misfit;
    index[i] = buffer->typed_data();
    size[i] = buffer->element_count();
  }
  const ffi::AnyBuffer value = *arguments.get<ffi::AnyBuffer>(kValue), b = *arguments.get<ffi::AnyBuffer>(kB);
  for (const ffi::AnyBuffer& array : {b, x, work})
    if (array.element_type() != value.element_type() || array.dimensions().size() != 2 ||
        array.element_count() == 0 || array.element_count() >> 33 || array.dimensions()[0] >> 31)
      return misfit;
  const int64_t k = b.dimensions()[1], pitch = work.dimensions()[1];
  if (x.dimensions()[1] != k || pitch < k || pitch >> 31 || (pitch > 1 && pitch % kTile) ||
      size[kGather] != b.dimensions()[0] || size[kScatter] != x.dimensions()[0] || size[kBounds] < 2 ||
      size[kBundle] != size[kTarget] + 1 || size[kStart] != size[kTarget] + 1 ||
      size[kColumn] != value.element_count())
    return misfit;

  const Job<T> job = {index[kGather],    index[kScatter],       index[kBounds],
                      index[kBundle],    index[kTarget],        index[kStart],
                      index[kColumn],    value.typed_data<T>(), b.typed_data<T>(),
                      x.typed_data<T>(), work.typed_data<T>(),  size[kGather],
                      size[kScatter],    uint32_t(k),           uint32_t(work.dimensions()[0]),
                      uint32_t(pitch),   size[kBounds] - 1,     size[kTarget],
                      size[kColumn]};
  const cudaError_t error = Launch(job, stream);
  if (error == cudaSuccess) return ffi::Error::Success();
  return ffi::Error::Internal(std::string("jaxprec's cuda kernel did not launch: ") +
                              cudaGetErrorString(error));
}

ffi::Error Handler(cudaStream_t stream, ffi::RemainingArgs arguments, ffi::Result<ffi::AnyBuffer> x,
                   ffi::Result<ffi::AnyBuffer> work) {
  if (x->element_type() == ffi::F32) return Run<float>(stream, arguments, *x, *work);
  if (x->element_type() == ffi::F64) return Run<double>(stream, arguments, *x, *work);
  return ffi::Error::InvalidArgument("jaxprec: the operand does not fit the matrix");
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
