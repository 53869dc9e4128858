// Shares numbered tasks between the calling thread and helpers from a pool.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace jaxprec {

inline std::atomic<size_t> most_threads = SIZE_MAX;  // that one call may use

// Spins briefly, and from then on lets other threads have the processor between tests.
template <class Test>
void Await(Test is_over) {
  for (int spins = 0; !is_over();) {
    if (spins == 100) {
      std::this_thread::yield();
      continue;
    }
    ++spins;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

// Tasks in phases. A worker starts each phase in a share of its own, so that it meets the same data every
// time, and goes on to whatever is left. It waits only for tasks that some running thread holds. So a busy
// pool cannot block the call: a helper that starts late finds nothing left, and never calls `run`.
class Job {
 public:
  Job(size_t workers, const std::vector<size_t>& ends, std::function<void(size_t, size_t)> run)
      : workers(workers), ends(ends), run(std::move(run)), claimed(ends.back()) {}

  void Lead() { Work(0), AwaitTasks(ends.back()); }

  bool Help() {  // false if it has enough helpers
    const size_t worker = ++helpers;
    if (worker < workers) Work(worker);
    return worker < workers;
  }

 private:
  void Work(size_t worker) {
    size_t begin = 0;
    for (const size_t end : ends) {
      AwaitTasks(begin);
      const size_t size = end - begin, start = (worker + worker % 2) * size / workers + size;
      size_t finished = 0;
      for (size_t i = 0; i < size; ++i) {  // workers go in pairs, towards each other
        const size_t task = begin + (worker % 2 ? start - 1 - i : start + i) % size;
        if (claimed[task].load(std::memory_order_relaxed) || claimed[task].exchange(true)) continue;
        run(task, worker), ++finished;
      }
      if (finished) done += finished;
      begin = end;
    }
  }

  void AwaitTasks(size_t count) const {
    Await([&] { return done.load(std::memory_order_acquire) >= count; });
  }

  const size_t workers;
  const std::vector<size_t> ends;
  const std::function<void(size_t, size_t)> run;
  std::vector<std::atomic<bool>> claimed;
  std::atomic<size_t> helpers{0};
  alignas(64) std::atomic<size_t> done{0};
};

// Where jobs are posted for the helpers.
// Waking a thread can take as long as a small solve, so helpers linger for about that long, to join the next.
class Board {
 public:
  static Board& Only() {
    static Board& board = *new Board;  // never destroyed: a helper may still be lingering at exit
    return board;
  }

  template <class Pool>
  void Post(Pool& pool, size_t helpers, std::shared_ptr<Job> job) {
    const size_t at_hand = lingering;
    {
      std::lock_guard lock(mutex);
      latest = job, ++posted;
    }
    for (size_t i = at_hand; i < helpers; ++i) pool.Schedule([this, job] { Help(job); });
  }

 private:
  void Help(std::shared_ptr<Job> job) {
    for (;;) {
      const size_t seen = posted;
      if (!job->Help()) return;
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(60);
      ++lingering;
      Await([&] { return posted != seen || std::chrono::steady_clock::now() > deadline; });
      --lingering;
      if (posted == seen) return;
      std::lock_guard lock(mutex);
      job = latest;
    }
  }

  std::mutex mutex;
  std::shared_ptr<Job> latest;
  std::atomic<size_t> posted{0}, lingering{0};
};

// Calls run(task, worker) for every task, each once all those of earlier phases are done.
template <class Pool, class Run>
void ShareTasks(Pool& pool, size_t workers, const std::vector<size_t>& ends, const Run& run) {
  if (workers <= 1) {
    for (size_t task = 0; task < ends.back(); ++task) run(task, 0);
    return;
  }
  const auto job = std::make_shared<Job>(workers, ends, std::cref(run));
  Board::Only().Post(pool, workers - 1, job);
  job->Lead();
}

}  // namespace jaxprec
