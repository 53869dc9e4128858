// Nested fork-join parallelism, on the threads that `ShareTasks` gathers.
#pragma once

#include <algorithm>
#include <exception>

#include "threads.h"

namespace jaxprec {

// Flushes subnormal numbers to zero while it lives, as XLA's threads do. Fill-in often decays into them.
class FlushToZero {
#ifdef __x86_64__
 public:
  FlushToZero() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~FlushToZero() { __builtin_ia32_ldmxcsr(before); }

 private:
  const unsigned before = __builtin_ia32_stmxcsr();
#endif
};

// A team of threads, in which one leads and the others take the tasks that it shares.
class Crew {
 public:
  // Calls lead(crew) in this thread. Until that returns, the other workers take the tasks that it shares.
  template <class Pool, class Lead>
  static void Gather(Pool& pool, size_t workers, const Lead& lead) {
    Crew crew(workers);
    std::atomic<bool> is_over{false};
    std::exception_ptr error;
    ShareTasks(pool, workers, {workers}, [&](size_t, size_t worker) {
      [[maybe_unused]] const FlushToZero flushing;
      if (worker > 0 || is_over) return crew.HelpUntil([&] { return is_over.load(); });
      try {
        lead(crew);
      } catch (...) {
        error = std::current_exception();
      }
      is_over = true;
    });
    if (error) std::rethrow_exception(error);
  }

  // Calls run(task) for every task below `count`, in any threads. A task may share tasks of its own.
  template <class Run>
  void Share(size_t count, const Run& run) {
    if (workers < 2 || count < 2) {
      for (size_t task = 0; task < count; ++task) run(task);
      return;
    }
    Batch batch{std::cref(run), count};
    {
      std::lock_guard lock(mutex);
      open.push_back(&batch);
      ++open_count;
    }
    while (RunOne(&batch)) continue;
    HelpUntil([&] { return batch.done == count; });
    if (batch.error) std::rethrow_exception(batch.error);
  }

  // Calls run(first, last) on pieces of the range up to `size`, which are `piece` long.
  template <class Run>
  void ShareRange(size_t size, size_t piece, const Run& run) {
    Share((size + piece - 1) / piece, [&](size_t i) { run(i * piece, std::min(size, (i + 1) * piece)); });
  }

  const size_t workers;

 private:
  struct Batch {
    std::function<void(size_t)> run;
    size_t count, next = 0;
    std::atomic<size_t> done{0};
    std::exception_ptr error = nullptr;
  };

  explicit Crew(size_t workers) : workers(workers) {}

  template <class Test>
  void HelpUntil(const Test& is_over) {
    while (!is_over()) {
      Await([&] { return open_count > 0 || is_over(); });
      if (!is_over()) RunOne(nullptr);
    }
  }

  // Runs a task of `batch`, or of the oldest open batch if that is null. False if there is none left.
  bool RunOne(Batch* batch) {
    std::unique_lock lock(mutex);
    if (batch ? batch->next == batch->count : open.empty()) return false;
    if (!batch) batch = open.front();
    const size_t task = batch->next++;
    if (batch->next == batch->count) {
      open.erase(std::find(open.begin(), open.end(), batch));
      --open_count;
    }
    lock.unlock();
    try {
      batch->run(task);
    } catch (...) {
      std::lock_guard again(mutex);
      batch->error = std::current_exception();
    }
    ++batch->done;
    return true;
  }

  std::mutex mutex;
  std::vector<Batch*> open;  // the batches with tasks that nobody has taken
  std::atomic<size_t> open_count{0};
};

}  // namespace jaxprec
