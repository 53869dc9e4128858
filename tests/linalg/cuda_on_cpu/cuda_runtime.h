// As much of CUDA as cuda.cu uses, on a CPU: a thread for each lane, and real barriers.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorCooperativeLaunchTooLarge };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };

namespace emulator {

class Barrier {
 public:
  explicit Barrier(unsigned count) { pthread_barrier_init(&barrier, nullptr, count); }
  ~Barrier() { pthread_barrier_destroy(&barrier); }
  void Wait() { pthread_barrier_wait(&barrier); }

 private:
  pthread_barrier_t barrier;
};

struct Warp {
  Barrier barrier{32};
  double lanes[2][32];  // in turns, so that one barrier serves a shuffle
};

inline int processors = 1;  // the device's multiprocessors, which hold a block each
inline thread_local Barrier* grid;
inline thread_local Warp* warp;
inline thread_local int turn;

}  // namespace emulator

inline thread_local dim3 threadIdx, blockIdx, gridDim;

template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned bits) {
  double* lanes = emulator::warp->lanes[emulator::turn ^= 1];
  lanes[threadIdx.x % 32] = value;
  emulator::warp->barrier.Wait();
  return lanes[(threadIdx.x ^ bits) % 32];
}

inline int __clz(uint32_t bits) { return bits ? __builtin_clz(bits) : 32; }

template <class T>
T __ldg(const T* place) {
  return *place;
}

inline const char* cudaGetErrorString(cudaError_t) { return "too many blocks in a cooperative launch"; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = emulator::processors;
  return cudaSuccess;
}

template <class Argument>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Argument), dim3 blocks, dim3 threads, void** arguments,
                                        size_t, cudaStream_t) {
  if (int(blocks.x) > emulator::processors) return cudaErrorCooperativeLaunchTooLarge;
  const unsigned count = blocks.x * threads.x;
  emulator::Barrier grid(count);
  std::deque<emulator::Warp> warps(count / 32);
  std::vector<std::thread> lanes;
  for (unsigned i = 0; i < count; ++i)
    lanes.emplace_back([&, i] {
      threadIdx = i % threads.x;
      blockIdx = i / threads.x;
      gridDim = blocks;
      emulator::grid = &grid;
      emulator::warp = &warps[i / 32];
      kernel(*static_cast<Argument*>(arguments[0]));
    });
  for (std::thread& lane : lanes) lane.join();
  return cudaSuccess;
}
