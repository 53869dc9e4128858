// The inner loops, written once on the compiler's vector types. cpu.cc instantiates them per instruction set.
#pragma once

#include <algorithm>
#include <cstddef>

#include "instructions.h"

namespace jaxprec {

// Asks for a stream well ahead of its use: the processor's own prefetcher stops at each page.
JAXPREC_INLINE void Prefetch(const void* stream) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(stream) + 2560));
}

// The unknowns, `width` right-hand sides to a row. There are mask + 1 rows, a power of two, so that one
// instruction keeps any index inside.
template <class T>
struct Panel {
  T* x;
  size_t mask, width;
};

template <class T>
struct Run {
  const uint32_t *index, *index_end;
  const T* value;
  size_t shared, own;
  bool coupled;
  size_t Indices() const { return kLanes + shared + kLanes * own; }  // of one group
  size_t Values() const { return kLanes * (shared + own + (coupled ? kLanes : 1)); }
};

template <class T>
struct Stream {
  const uint32_t *index, *index_end;
  const T *value, *value_end;

  // Steps to the next run, unless it would end outside the stream.
  JAXPREC_INLINE bool Next(Run<T>& run) {
    if (index_end - index < kHeader) return false;
    const size_t groups = index[0] & 0xffff;  // a run stays within a window; this keeps the products small
    Run<T> next = {index + kHeader, nullptr, value, index[1] & ~1u, index[2], (index[1] & 1) != 0};
    const ptrdiff_t indices = kHeader + groups * next.Indices(), values = groups * next.Values();
    if (indices > index_end - index || values > value_end - value) return false;
    next.index_end = index += indices, value += values;
    run = next;
    return true;
  }
};

// One right-hand side: a vector holds the four rows.
template <class T>
JAXPREC_INLINE void SweepOne(Stream<T> stream, Panel<T> panel) {
  using S = Simd<T, kLanes * sizeof(T)>;
  using V = typename S::Vector;
  T* const x = panel.x;
  const uint32_t m = panel.mask;
  for (Run<T> run; stream.Next(run);) {
    const T* v = run.value;
    for (const uint32_t* c = run.index; c < run.index_end; v += kLanes) {
      T* const rows[] = {x + (c[0] & m), x + (c[1] & m), x + (c[2] & m), x + (c[3] & m)};
      V sum = {*rows[0], *rows[1], *rows[2], *rows[3]}, other = {};
      c += kLanes;
      Prefetch(c), Prefetch(v);
      for (const uint32_t* end = c + run.shared; c < end; c += 2, v += 2 * kLanes) {
        Prefetch(v);
        sum += S::At(v) * x[c[0] & m];
        other += S::At(v + kLanes) * x[c[1] & m];
      }
      for (const uint32_t* end = c + kLanes * run.own; c < end; c += kLanes, v += kLanes) {
        Prefetch(v);
        other += S::At(v) * V{x[c[0] & m], x[c[1] & m], x[c[2] & m], x[c[3] & m]};
      }
      sum += other;
      const V scale = S::At(v);
      if (run.coupled)
        JAXPREC_EACH(j, kLanes - 1) sum += S::At(v += kLanes) * scale[j] * sum[j];
      sum *= scale;
      JAXPREC_EACH(j, kLanes) *rows[kLanes - 1 - j] = sum[kLanes - 1 - j];  // the first row last
    }
  }
}

// Many right-hand sides: one group, with four rows of `Count` vectors held in registers.
template <class T, int Bytes, int Count>
JAXPREC_INLINE void SolveGroup(const Run<T>& run, Panel<T> panel) {
  using S = Simd<T, Bytes>;
  using V = typename S::Vector;
  auto x = [&](uint32_t row, int i) { return panel.x + (row & panel.mask) * panel.width + i * S::kSize; };
  const uint32_t *rows = run.index, *c = rows + kLanes;
  const T* v = run.value;
  V sum[kLanes][Count];
  Prefetch(c), Prefetch(v);
  JAXPREC_EACH(r, kLanes)
    JAXPREC_EACH(i, Count) sum[r][i] = S::At(x(rows[r], i));
  for (const uint32_t* end = c + run.shared; c < end; ++c, v += kLanes) {
    V known[Count];
    JAXPREC_EACH(i, Count) known[i] = S::At(x(*c, i));
    JAXPREC_EACH(r, kLanes)
      JAXPREC_EACH(i, Count) sum[r][i] += v[r] * known[i];
  }
  for (const uint32_t* end = c + kLanes * run.own; c < end; c += kLanes, v += kLanes)
    JAXPREC_EACH(r, kLanes)
      JAXPREC_EACH(i, Count) sum[r][i] += v[r] * S::At(x(c[r], i));
  JAXPREC_EACH(j, kLanes) {
    JAXPREC_EACH(i, Count) sum[j][i] *= v[j];
    JAXPREC_EACH(r, kLanes)
      if (run.coupled && r > j)
        JAXPREC_EACH(i, Count) sum[r][i] += v[kLanes * (1 + j) + r] * sum[j][i];
  }
  JAXPREC_EACH(j, kLanes)  // the first row last
    JAXPREC_EACH(i, Count) S::At(x(rows[kLanes - 1 - j], i)) = sum[kLanes - 1 - j][i];
}

// Steps through a stream one group at a time. `run` starts at the current group.
template <class T>
struct Cursor {
  Stream<T> stream;
  Run<T> run = {};

  JAXPREC_INLINE bool Step() {
    if (run.index != run.index_end) run.index += run.Indices(), run.value += run.Values();
    while (run.index == run.index_end)
      if (!stream.Next(run)) return false;
    return true;
  }
};

template <class T, int Bytes, int Count>
JAXPREC_INLINE void SweepMany(Stream<T> stream, Panel<T> panel) {
  Cursor<T> cursor = {stream}, scout = {stream};  // the scout fetches rows, which are seldom in cache yet
  for (int i = 0; i < 4; ++i) scout.Step();
  while (cursor.Step()) {
    if (scout.Step())
      JAXPREC_EACH(r, kLanes) {
        const T* row = panel.x + (scout.run.index[r] & panel.mask) * panel.width;
        __builtin_prefetch(row), __builtin_prefetch(row + panel.width - 1);
      }
    for (size_t j = 0; j < panel.width; j += Count * Bytes / sizeof(T))
      SolveGroup<T, Bytes, Count>(cursor.run, {panel.x + j, panel.mask, panel.width});
  }
}

// The panel is one number wide, or 32 bytes, or a multiple of 64 bytes. Vectors have at most `Bytes`.
template <class T, int Bytes>
JAXPREC_INLINE void Sweep(Stream<T> stream, Panel<T> panel) {
  constexpr int kNarrow = std::min(Bytes, 32);
  const size_t bytes = panel.width * sizeof(T);
  if (panel.width == 1) return SweepOne(stream, panel);
  if (bytes == 32) return SweepMany<T, kNarrow, 32 / kNarrow>(stream, panel);
  if constexpr (Bytes == 64)
    if (bytes % 128) return SweepMany<T, Bytes, 1>(stream, panel);
  SweepMany<T, Bytes, 2>(stream, panel);
}

}  // namespace jaxprec
