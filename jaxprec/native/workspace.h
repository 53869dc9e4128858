// Scratch memory that outlives a call, since faulting in fresh pages can take as long as the solve.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

namespace jaxprec {

constexpr size_t kHugePage = 2 << 20;

inline void AdviseHugePages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

// Takes the process's one spare block if that is large enough, and leaves its own block as the spare.
class Workspace {
 public:
  explicit Workspace(size_t bytes) {
    SwapWithSpare();
    if (block.bytes >= bytes) return;
    const size_t alignment = bytes < kHugePage / 2 ? 64 : kHugePage;
    block = {nullptr, (bytes + alignment - 1) / alignment * alignment};
    block.data.reset(std::aligned_alloc(alignment, block.bytes));
    if (!block.data) block.bytes = 0;
    if (block.data && alignment == kHugePage) AdviseHugePages(block.data.get(), block.bytes);
  }
  ~Workspace() {
    if (block.bytes <= kMostKept) SwapWithSpare();
  }
  void* data() const { return block.data.get(); }  // null if memory ran out

 private:
  static constexpr size_t kMostKept = 256 << 20;
  struct Free {
    void operator()(void* p) const { std::free(p); }
  };
  struct Block {
    std::unique_ptr<void, Free> data;
    size_t bytes = 0;
  } block;

  void SwapWithSpare() {
    static std::mutex mutex;
    static Block& spare = *new Block;  // never destroyed: a solve may still be running at exit
    std::lock_guard lock(mutex);
    std::swap(block, spare);
  }
};

}  // namespace jaxprec
