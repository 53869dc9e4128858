// The inner loops, written once on the compiler's vector types. cpu.cc instantiates them per instruction set.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "instructions.h"

namespace jaxprec {

// Asks for a stream well ahead of its use: the processor's own prefetcher stops at each page.
JAXPREC_INLINE void Prefetch(const void* stream, uintptr_t ahead = 2560) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(stream) + ahead));
}

// The unknowns, `width` right-hand sides to a row. Past the `last` row there is room for kNarrow more, so
// that no narrow index leads outside.
template <class T>
struct Panel {
  T* x;
  size_t last, width;
};

template <class T>
struct Stream {
  const uint32_t *index, *index_end;
  const T *value, *value_end;
};

// Groups of one shape, with indices of 16 or 32 bits. Most runs are short, so the header is taken apart once:
// copies of its bit fields would go through memory, and stall.
template <class T, class Index>
struct Run {
  typedef Index __attribute__((may_alias)) Stored;
  size_t groups, own, shared;
  bool scaled, coupled;
  size_t indices, values;  // of one group
  const Stored* index;
  const T* value;
  T* x;
  size_t last;

  JAXPREC_INLINE size_t Row(const Stored* c) const {
    return sizeof(Index) == 2 ? *c : std::min<size_t>(*c, last);
  }
};

// Solves the run that the stream starts with, and passes over it. False if it would end outside the stream.
template <class Kernel, class Index, class T>
JAXPREC_INLINE bool SolveRun(Stream<T>& s, T* x, size_t last) {
  const Header& h = *reinterpret_cast<const Header*>(s.index);
  const size_t groups = h.groups, words = h.Words(), values = h.Values();
  s.index += kHeader;
  if (ptrdiff_t(groups * words) > s.index_end - s.index || ptrdiff_t(groups * values) > s.value_end - s.value)
    return false;
  const Index* const index = reinterpret_cast<const Index*>(s.index);
  const T* const value = s.value;
  s.index += groups * words, s.value += groups * values;
  Kernel::Solve(Run<T, Index>{groups, h.own, h.shared, h.scaled != 0, h.coupled != 0,
                              words * (4 / sizeof(Index)), values, index, value, x, last});
  return true;
}

template <class Kernel, class T>
JAXPREC_INLINE void ForRuns(Stream<T> s, Panel<T> panel) {
  while (s.index_end - s.index >= kHeader) {
    const Header& h = *reinterpret_cast<const Header*>(s.index);
    T* const base = panel.x + std::min<size_t>(h.base * kBaseUnit, panel.last) * panel.width;
    if (!(h.wide ? SolveRun<Kernel, uint32_t>(s, panel.x, panel.last) : SolveRun<Kernel, uint16_t>(s, base, 0)))
      return;
  }
}

// One right-hand side: a vector holds the four rows.
struct OneColumn {
  template <class T, class Index>
  static JAXPREC_INLINE void Solve(const Run<T, Index> run) {
    using S = Simd<T, kLanes * sizeof(T)>;
    using V = typename S::Vector;
    T* const x = run.x;
    const T* v = run.value;
    auto each = [&](auto* c) __attribute__((always_inline)) {
      return V{x[run.Row(c)], x[run.Row(c + 1)], x[run.Row(c + 2)], x[run.Row(c + 3)]};
    };
    for (auto *group = run.index, *stop = group + run.indices * run.groups; group < stop; group += run.indices) {
      auto* c = group + kLanes;
      V sum = each(group), other = {};
      Prefetch(c, 1024), Prefetch(v);
      for (auto* end = c + kLanes * run.own; c < end; c += kLanes, v += kLanes)
        Prefetch(v), other += S::At(v) * each(c);
      for (auto* end = c + (run.shared & ~size_t{1}); c < end; c += 2, v += 2 * kLanes) {
        Prefetch(v);
        sum += S::At(v) * x[run.Row(c)];
        other += S::At(v + kLanes) * x[run.Row(c + 1)];
      }
      if (run.shared % 2) sum += S::At(v) * x[run.Row(c)], v += kLanes;
      sum += other;
      V scale = {1, 1, 1, 1};
      if (run.scaled) sum *= scale = S::At(v), v += kLanes;
      T solved[] = {sum[0], sum[1], sum[2], sum[3]};
      if (run.coupled)
        JAXPREC_EACH(r, kLanes)
          JAXPREC_EACH(j, r) solved[r] += *v++ * scale[r] * solved[j];
      const size_t rows[] = {run.Row(group), run.Row(group + 1), run.Row(group + 2), run.Row(group + 3)};
      JAXPREC_EACH(j, kLanes) x[rows[kLanes - 1 - j]] = solved[kLanes - 1 - j];  // the first row last
    }
  }
};

// Many right-hand sides: four rows of `Count` vectors are held in registers. A row of the panel has `Width`
// bytes.
template <int Bytes, int Count, int Width>
struct ManyColumns {
  template <class T, class Index>
  static JAXPREC_INLINE void Solve(Run<T, Index> run) {
    const size_t stride = run.indices, values = run.values;
    for (size_t left = run.groups; left--; run.index += stride, run.value += values) {
      if (left >= 2)  // rows are seldom in the nearest cache yet
        JAXPREC_EACH(r, kLanes)
          JAXPREC_EACH(line, (Width + 63) / 64)
            Prefetch(run.x + run.Row(run.index + 2 * stride + r) * (Width / sizeof(T)), 64 * line);
      for (int j = 0; j < Width; j += Count * Bytes) Group(run, run.x + j / sizeof(T));
    }
  }

  template <class T, class Index>
  static JAXPREC_INLINE void Group(const Run<T, Index>& run, T* x) {
    using S = Simd<T, Bytes>;
    using V = typename S::Vector;
    constexpr size_t kWidth = Width / sizeof(T);
    auto* c = run.index + kLanes;
    const T* v = run.value;
    V sum[kLanes][Count];
    T* rows[kLanes];
    Prefetch(c, 1024), Prefetch(v);
    JAXPREC_EACH(r, kLanes) {
      rows[r] = x + run.Row(run.index + r) * kWidth;
      JAXPREC_EACH(i, Count) sum[r][i] = S::At(rows[r] + i * S::kSize);
    }
    for (auto* end = c + size_t{kLanes} * run.own; c < end; c += kLanes, v += kLanes) {
      Prefetch(v);
      JAXPREC_EACH(r, kLanes) {
        const T* known = x + run.Row(c + r) * kWidth;
        JAXPREC_EACH(i, Count) sum[r][i] += v[r] * S::At(known + i * S::kSize);
      }
    }
    for (auto* end = c + run.shared; c < end; ++c, v += kLanes) {
      Prefetch(v);
      V known[Count];
      JAXPREC_EACH(i, Count) known[i] = S::At(x + run.Row(c) * kWidth + i * S::kSize);
      JAXPREC_EACH(r, kLanes)
        JAXPREC_EACH(i, Count) sum[r][i] += v[r] * known[i];
    }
    const T* coupling = v + kLanes * run.scaled;
    JAXPREC_EACH(r, kLanes) {
      if (run.coupled)
        JAXPREC_EACH(j, r)
          JAXPREC_EACH(i, Count) sum[r][i] += coupling[r * (r - 1) / 2 + j] * sum[j][i];
      if (run.scaled)
        JAXPREC_EACH(i, Count) sum[r][i] *= v[r];
    }
    JAXPREC_EACH(j, kLanes)  // the first row last
      JAXPREC_EACH(i, Count) S::At(rows[kLanes - 1 - j] + i * S::kSize) = sum[kLanes - 1 - j][i];
  }
};

// The panel is one number wide, or 32, 64 or 128 bytes. Vectors have at most `Bytes`.
template <class T, int Bytes>
JAXPREC_INLINE void Sweep(Stream<T> stream, Panel<T> panel) {
  constexpr int kHalf = std::min(Bytes, 32);
  const size_t bytes = panel.width * sizeof(T);
  if (panel.width == 1) return ForRuns<OneColumn>(stream, panel);
  if (bytes == 32) return ForRuns<ManyColumns<kHalf, 32 / kHalf, 32>>(stream, panel);
  if (bytes == 64) return ForRuns<ManyColumns<Bytes, Bytes == 64 ? 1 : 2, 64>>(stream, panel);
  ForRuns<ManyColumns<Bytes, 2, 128>>(stream, panel);
}

}  // namespace jaxprec
