// The CUDA kernel as a program, for the thread sanitiser. It reads a plan's arrays and b from the files 0 to
// 8, and writes x. Its arguments are the work array's rows, and whether the grid's barrier works.
#include <fstream>

#include "cuda.cu"

template <class T>
std::vector<T> Read(int number) {
  std::ifstream file(std::to_string(number), std::ios::binary | std::ios::ate);
  std::vector<T> array(file.tellg() / sizeof(T));
  file.seekg(0).read(reinterpret_cast<char*>(array.data()), array.size() * sizeof(T));
  return array;
}

int main(int, char** arguments) {
  std::vector<uint32_t> index[7];
  for (int i = 0; i < 7; ++i) index[i] = Read<uint32_t>(i);
  const auto& [gather, scatter, bounds, bundle, target, start, column] = index;
  const std::vector<float> value = Read<float>(7), b = Read<float>(8);
  const uint32_t inputs = gather.size(), outputs = scatter.size(), k = b.size() / inputs;
  const uint32_t slots = std::stoi(arguments[1]), pitch = k == 1 ? 1 : k + -k % jaxprec::kTile;
  const uint32_t products = bounds.size() - 1, rows = target.size(), entries = column.size();
  std::vector<float> x(outputs * k), work(slots * pitch);
  emulator::has_barrier = std::stoi(arguments[2]);
  emulator::processors = 2;
  const jaxprec::Job<float> job = {
      gather.data(), scatter.data(), bounds.data(), bundle.data(), target.data(), start.data(), column.data(),
      value.data(),  b.data(),       x.data(),      work.data(),   inputs,        outputs,      k,
      slots,         pitch,          products,      rows,          entries};
  const cudaError_t error = jaxprec::Launch(job, nullptr);
  std::ofstream("x", std::ios::binary).write(reinterpret_cast<char*>(x.data()), x.size() * sizeof(float));
  return error;
}
