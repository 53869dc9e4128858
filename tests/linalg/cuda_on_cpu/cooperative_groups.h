// The barrier of a whole grid. Without it, the thread sanitiser must find a race.
#pragma once

#include "cuda_runtime.h"

namespace emulator {
inline bool has_barrier = true;
}

namespace cooperative_groups {

struct grid_group {
  // Waiting does all the work, so what a thread reads between the two calls is not protected.
  int barrier_arrive() const { return 0; }
  void barrier_wait(int) const { sync(); }

  void sync() const {
    if (emulator::has_barrier) emulator::grid->Wait();
  }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
