// Vector types, and the instruction sets that the inner loops are compiled for.
#pragma once

#include "format.h"

#define JAXPREC_INLINE inline __attribute__((always_inline))
#define JAXPREC_LAMBDA __attribute__((always_inline))
#define JAXPREC_EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); ++i)

// With JAXPREC_EVERY_WIDTH the compiler splits the wide vectors, so that any processor can test that source.
#if defined(__x86_64__) && !defined(JAXPREC_EVERY_WIDTH)
#define JAXPREC_X86
#define JAXPREC_AVX2 __attribute__((target("avx2,fma")))
#define JAXPREC_AVX512 __attribute__((target("avx512f,avx512vl,fma")))
#else
#define JAXPREC_AVX2
#define JAXPREC_AVX512
#endif

namespace jaxprec {

template <class T, int Bytes>
struct Simd {
  typedef T Vector __attribute__((vector_size(Bytes), aligned(sizeof(T)), may_alias));
  static constexpr int kSize = Bytes / sizeof(T);
  static JAXPREC_INLINE const Vector& At(const T* p) { return *reinterpret_cast<const Vector*>(p); }
  static JAXPREC_INLINE Vector& At(T* p) { return *reinterpret_cast<Vector*>(p); }
};

// Asks for a stream well ahead of its use: the processor's own prefetcher stops at each page.
JAXPREC_INLINE void Prefetch(const void* stream, uintptr_t ahead = 2560) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(stream) + ahead));
}

// Caps the width of the vectors at `bytes` if that is positive. Returns the width in use: 16, 32 or 64.
JAXPREC_EXPORT int jaxprec_vector_bytes(int bytes);

}  // namespace jaxprec
