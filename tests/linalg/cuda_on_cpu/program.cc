// The CUDA kernel as a program, for the thread sanitiser. It reads a plan's arrays and b from the files 0 to
// 7, and writes x. Its arguments are the work array's rows, and whether the grid's barrier works.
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
  std::vector<uint32_t> index[6];
  for (int i = 0; i < 6; ++i) index[i] = Read<uint32_t>(i);
  const std::vector<float> value = Read<float>(6), b = Read<float>(7);
  const uint32_t inputs = index[0].size(), outputs = index[1].size(), k = b.size() / inputs;
  const uint32_t slots = std::stoi(arguments[1]), products = index[2].size() - 1;
  const uint32_t rows = index[3].size(), entries = index[5].size();
  std::vector<float> x(outputs * k), work(slots * k);
  emulator::has_barrier = std::stoi(arguments[2]);
  emulator::processors = 2;
  const jaxprec::Job<float> job = {index[0].data(),
                                   index[1].data(),
                                   index[2].data(),
                                   index[3].data(),
                                   index[4].data(),
                                   index[5].data(),
                                   value.data(),
                                   b.data(),
                                   x.data(),
                                   work.data(),
                                   inputs,
                                   outputs,
                                   k,
                                   slots,
                                   products,
                                   rows,
                                   entries};
  const cudaError_t error = jaxprec::Launch(job, nullptr);
  std::ofstream("x", std::ios::binary).write(reinterpret_cast<char*>(x.data()), x.size() * sizeof(float));
  return error;
}
