// The CUDA kernel as a handler for the CPU, which has no stream.
#include "cuda.cu"

namespace jaxprec {

extern "C" void set_processors(int count) { emulator::processors = count; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    emulated_products,
    [](ffi::RemainingArgs arguments, ffi::Result<ffi::AnyBuffer> x, ffi::Result<ffi::AnyBuffer> work) {
      return Handler(nullptr, arguments, x, work);
    },
    ffi::Ffi::Bind().RemainingArgs().Ret<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

}  // namespace jaxprec
