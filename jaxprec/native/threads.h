// Shares numbered tasks between the calling thread and helpers from a pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <thread>

namespace jaxprec {

// Calls run(task, worker) for every task below `count`, each once the first after(task) tasks are done.
//
// Tasks are claimed in order and wait only for earlier ones, which some running thread already holds. So a
// busy pool cannot block the call: a helper that starts late finds nothing left and touches only `progress`.
template <class Pool, class After, class Run>
void ShareTasks(Pool& pool, size_t workers, size_t count, const After& after, const Run& run) {
  if (workers <= 1) {
    for (size_t task = 0; task < count; ++task) run(task, 0);
    return;
  }
  struct Progress {
    std::atomic<size_t> claimed{0}, done{0};
    void Await(size_t tasks) const {
      while (done.load(std::memory_order_acquire) < tasks) std::this_thread::yield();
    }
  };
  auto work = [progress = std::make_shared<Progress>(), count, after = &after, run = &run](size_t worker) {
    for (size_t task; (task = progress->claimed++) < count; ++progress->done) {
      progress->Await(std::min<size_t>((*after)(task), task));
      (*run)(task, worker);
    }
    if (worker == 0) progress->Await(count);
  };
  for (size_t worker = 1; worker < workers; ++worker) pool.Schedule([work, worker] { work(worker); });
  work(0);
}

inline size_t Independent(size_t) { return 0; }

}  // namespace jaxprec
