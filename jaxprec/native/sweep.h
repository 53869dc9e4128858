// The inner loops, written once on the compiler's vector types. cpu.cc instantiates them per instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <utility>

#include "instructions.h"

namespace jaxprec {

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

  // Four rows' numbers. Narrow indices share one load, since loads are what one column's solve waits for.
  JAXPREC_INLINE std::array<size_t, kLanes> Rows(const Stored* c) const {
    if (sizeof(Index) > 2 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
      return {Row(c), Row(c + 1), Row(c + 2), Row(c + 3)};
    uint64_t all;
    std::memcpy(&all, c, sizeof all);
    return {uint16_t(all), uint32_t(all) >> 16, uint16_t(all >> 32), all >> 48};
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
    if (!(h.wide ? SolveRun<Kernel, uint32_t>(s, panel.x, panel.last)
                 : SolveRun<Kernel, uint16_t>(s, base, 0)))
      return;
  }
}

// One right-hand side: a vector holds the four rows.
struct OneColumn {
  // Small factors are mostly short rows that share nothing. Their loops are unrolled.
  template <class T, class Index>
  static JAXPREC_INLINE void Solve(const Run<T, Index> run) {
    if (run.shared || run.coupled) return Groups<-1>(run);
    switch (run.own) {
      case 0:
        return Groups<0>(run);
      case 1:
        return Groups<1>(run);
      case 2:
        return Groups<2>(run);
      case 3:
        return Groups<3>(run);
      case 4:
        return Groups<4>(run);
      case 5:
        return Groups<5>(run);
      case kShort:
        return Groups<kShort>(run);
      default:
        return Groups<-1>(run);
    }
  }

  // Solves groups that have `Own` vectors and nothing else, or if that is -1 groups of any shape.
  template <int Own, class T, class Index>
  static JAXPREC_INLINE void Groups(const Run<T, Index>& run) {
    using S = Simd<T, kLanes * sizeof(T)>;
    using V = typename S::Vector;
    T* const x = run.x;
    const T* v = run.value;
    const auto each = [&](auto* c) JAXPREC_LAMBDA {
      const auto [i, j, k, l] = run.Rows(c);
      return V{x[i], x[j], x[k], x[l]};
    };
    for (auto *group = run.index, *stop = group + run.indices * run.groups; group < stop;
         group += run.indices) {
      auto* c = group + kLanes;
      V sum[kLanes] = {each(group)};
      Prefetch(c, 1024), Prefetch(v);
      if constexpr (Own >= 0) {
        JAXPREC_EACH (i, Own) sum[0] += S::At(v + i * kLanes) * each(c + i * kLanes);
        JAXPREC_EACH (line, int(Own * sizeof(V) / 64)) Prefetch(v + (line + 1) * 64 / sizeof(T));
        v += Own * kLanes;
      } else {
        for (size_t left = run.own / 2; left--; c += 2 * kLanes, v += 2 * kLanes) {
          Prefetch(v);
          JAXPREC_EACH (i, 2) sum[1 + i] += S::At(v + i * kLanes) * each(c + i * kLanes);
        }
        for (size_t left = run.shared / kLanes; left--; c += kLanes, v += kLanes * kLanes) {
          JAXPREC_EACH (line, int(sizeof(V) / 16)) Prefetch(v + line * 64 / sizeof(T));
          const auto columns = run.Rows(c);
          JAXPREC_EACH (i, kLanes) sum[i] += S::At(v + i * kLanes) * x[columns[i]];
        }
        sum[0] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
      }
      V scale = {1, 1, 1, 1};
      if (run.scaled) sum[0] *= scale = S::At(v), v += kLanes;
      T solved[] = {sum[0][0], sum[0][1], sum[0][2], sum[0][3]};
      if (Own < 0 && run.coupled)
        JAXPREC_EACH (r, kLanes)
          JAXPREC_EACH (j, r) solved[r] += *v++ * scale[r] * solved[j];
      const auto rows = run.Rows(group);
      JAXPREC_EACH (j, kLanes) x[rows[kLanes - 1 - j]] = solved[kLanes - 1 - j];  // the first row last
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
        JAXPREC_EACH (r, kLanes)
          JAXPREC_EACH (line, (Width + 63) / 64)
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
    JAXPREC_EACH (r, kLanes) {
      rows[r] = x + run.Row(run.index + r) * kWidth;
      JAXPREC_EACH (i, Count) sum[r][i] = S::At(rows[r] + i * S::kSize);
    }
    for (auto* end = c + size_t{kLanes} * run.own; c < end; c += kLanes, v += kLanes) {
      Prefetch(v);
      JAXPREC_EACH (r, kLanes) {
        const T* known = x + run.Row(c + r) * kWidth;
        JAXPREC_EACH (i, Count) sum[r][i] += v[r] * S::At(known + i * S::kSize);
      }
    }
    for (auto* end = c + run.shared; c < end; ++c, v += kLanes) {
      Prefetch(v);
      V known[Count];
      JAXPREC_EACH (i, Count) known[i] = S::At(x + run.Row(c) * kWidth + i * S::kSize);
      JAXPREC_EACH (r, kLanes)
        JAXPREC_EACH (i, Count) sum[r][i] += v[r] * known[i];
    }
    const T* coupling = v + kLanes * run.scaled;
    JAXPREC_EACH (r, kLanes) {
      if (run.coupled)
        JAXPREC_EACH (j, r)
          JAXPREC_EACH (i, Count) sum[r][i] += coupling[r * (r - 1) / 2 + j] * sum[j][i];
      if (run.scaled)
        JAXPREC_EACH (i, Count) sum[r][i] *= v[r];
    }
    JAXPREC_EACH (j, kLanes)  // the first row last
      JAXPREC_EACH (i, Count) S::At(rows[kLanes - 1 - j] + i * S::kSize) = sum[kLanes - 1 - j][i];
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
