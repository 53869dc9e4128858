// Arrays for the multifrontal method.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "workspace.h"

namespace jaxprec {

inline std::atomic<double> memory_limit{1e18};  // the bytes that the process may use

// Uninitialised numbers that start on a cache line.
class Numbers {
 public:
  Numbers() = default;
  explicit Numbers(size_t size) : count(size) {
    const size_t bytes = size * sizeof(double), alignment = bytes < kHugePage ? 64 : kHugePage;
    if (bytes < memory_limit) memory.reset(std::malloc(bytes + alignment));
    if (!memory) throw std::bad_alloc();
    first =
        reinterpret_cast<double*>((reinterpret_cast<uintptr_t>(memory.get()) + alignment - 1) & -alignment);
    if (alignment == kHugePage) AdviseHugePages(first, bytes);
  }
  double* data() const { return first; }
  size_t size() const { return memory ? count : 0; }

 private:
  struct Free {
    void operator()(void* p) const { std::free(p); }
  };
  std::unique_ptr<void, Free> memory;
  double* first = nullptr;
  size_t count = 0;
};

// Large arrays that are free again. The allocator would give them back to the system, which clears each page.
class Spares {
 public:
  Numbers Take(size_t size) {
    if (size < kLeast) return Numbers(size);
    std::lock_guard lock(mutex);
    const auto fit = spares.lower_bound(size);
    if (fit != spares.end()) return std::move(spares.extract(fit).mapped());
    if (!spares.empty()) spares.erase(std::prev(fit));
    return Numbers(size);
  }

  void Give(Numbers numbers) {
    if (numbers.size() < kLeast) return;
    std::lock_guard lock(mutex);
    spares.emplace(numbers.size(), std::move(numbers));
  }

  void Clear() { spares.clear(); }

  size_t size() const {
    size_t total = 0;
    for (const auto& spare : spares) total += spare.first;
    return total;
  }

 private:
  static constexpr size_t kLeast = 1 << 15;
  std::mutex mutex;
  std::multimap<size_t, Numbers> spares;
};

}  // namespace jaxprec
