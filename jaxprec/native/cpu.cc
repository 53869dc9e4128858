// The CPU backend's FFI handlers: they check their arguments, pick an instruction set and share out the work.
#include <atomic>

#include "rows.h"
#include "sweep.h"
#include "threads.h"
#include "workspace.h"
#include "xla/ffi/api/ffi.h"

namespace jaxprec {
namespace {

namespace ffi = xla::ffi;
using Indices = ffi::Buffer<ffi::U32>;

template <class T>
struct Kernels {
  void (*sweep)(Stream<T>, Panel<T>);
  void (*copy)(Copy<T>);
  void (*multiply)(Product<T>);
};

#define JAXPREC_KERNELS(Name, Bytes, Attributes)                                     \
  template <class T>                                                                 \
  struct Name {                                                                      \
    Attributes static void sweep(Stream<T> s, Panel<T> p) { Sweep<T, Bytes>(s, p); } \
    Attributes static void copy(Copy<T> c) { CopyRows<T, Bytes>(c); }                \
    Attributes static void multiply(Product<T> p) { Multiply<T, Bytes>(p); }         \
    static constexpr Kernels<T> kernels = {sweep, copy, multiply};                   \
  }

JAXPREC_KERNELS(Portable, 16, );
JAXPREC_KERNELS(Avx2, 32, JAXPREC_AVX2);
JAXPREC_KERNELS(Avx512, 64, JAXPREC_AVX512);

int WidestVector() {
#if defined(JAXPREC_X86)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")) return 64;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 32 : 16;
#elif defined(JAXPREC_EVERY_WIDTH)
  return 64;
#else
  return 16;
#endif
}

std::atomic<int> vector_bytes = WidestVector();

template <class T>
Kernels<T> Chosen() {
  return vector_bytes == 64   ? Avx512<T>::kernels
         : vector_bytes == 32 ? Avx2<T>::kernels
                              : Portable<T>::kernels;
}

// How many threads `entries` entries and `bytes` of right-hand sides keep busy for longer than it takes to
// wake them.
size_t Workers(ffi::ThreadPool& pool, size_t entries, size_t bytes) {
  const size_t worth = std::min<size_t>(entries * (1 + bytes / 32) / 65000, most_threads.load());
  return worth < 2 ? 1 : std::clamp<size_t>(pool.num_threads(), 1, worth);
}

size_t Ceil(size_t a, size_t b) { return (a + b - 1) / b; }

// One call's triangular solve: the arrays of format.h, and b and x of shape (n, k).
template <class T>
struct Solver {
  const uint32_t *from, *to, *of_result;  // each row's place in b and in x; and the inverse of the latter
  const uint32_t* index;
  const Task* tasks;
  const T *value, *value_end, *b;
  T* x;
  size_t n, k;
  std::vector<size_t> ends;  // where each phase's tasks end

  // Loads b's columns from `first` on into the panel, sweeps it in place, and stores it in x. Tasks store
  // their own rows if those fill cache lines, which threads would otherwise fight over.
  void SolvePanel(ffi::ThreadPool& pool, size_t workers, Panel<T> panel, size_t first) const {
    const Kernels<T> kernels = Chosen<T>();
    const size_t width = panel.width, columns = std::min(width, k - first), count = ends.back();
    const size_t pieces = k * sizeof(T) < 64 ? 2 * workers : 0;
    std::vector<size_t> phases = ends;
    phases.push_back(count + pieces);
    ShareTasks(pool, workers, phases, [&](size_t step, size_t) {
      if (step >= count) {
        const size_t begin = n * (step - count) / pieces, end = n * (step - count + 1) / pieces;
        return kernels.copy({of_result, panel.x, x + first, n, width, k, columns, begin, end, false});
      }
      const Task& t = tasks[step];
      if (t.loads && columns < width) std::fill(panel.x + t.first * width, panel.x + t.last * width, 0);
      if (t.loads) kernels.copy({from, b + first, panel.x, n, k, width, columns, t.first, t.last, false});
      kernels.sweep({index + t.index_begin, index + t.index_end, value + t.value_begin, value_end}, panel);
      if (t.stores && !pieces)
        kernels.copy({to, panel.x, x + first, n, width, k, columns, t.first, t.last, true});
    });
  }

  // A panel is up to two cache lines wide. Threads take whole panels if there are enough, else share each.
  ffi::Error Solve(ffi::ThreadPool& pool, size_t workers) const {
    const size_t line = 64 / sizeof(T), width = k == 1          ? 1
                                                : k <= line / 2 ? line / 2
                                                : k <= line     ? line
                                                                : 2 * line;
    const size_t panels = Ceil(k, width), apart = panels % workers && panels < 4 * workers ? 1 : workers;
    const size_t size = Ceil(n + kNarrow, line) * line * width;
    const Workspace workspace(apart * size * sizeof(T));
    T* const memory = static_cast<T*>(workspace.data());
    if (!memory) return ffi::Error(ffi::ErrorCode::kResourceExhausted, "jaxprec: out of memory");
    ShareTasks(pool, apart, {panels}, [&](size_t panel, size_t worker) {
      SolvePanel(pool, workers / apart, {memory + worker * size, n - 1, width}, panel * width);
    });
    return ffi::Error::Success();
  }
};

template <class T>
ffi::Error SolveAs(ffi::ThreadPool pool, Indices orders, Indices table, Indices index, ffi::AnyBuffer value,
                   ffi::AnyBuffer b, ffi::AnyBuffer x) {
  const size_t n = b.dimensions()[0], k = b.dimensions()[1], values = value.element_count();
  const Task* tasks = reinterpret_cast<const Task*>(table.typed_data());
  std::vector<size_t> ends = {0};
  size_t entries = 0;
  for (size_t i = 0; i < table.size_bytes() / sizeof(Task) && tasks[i].phase; ends.back() = ++i) {
    const Task& t = tasks[i];
    if (t.index_begin > t.index_end || t.index_end > index.element_count() || t.value_begin > values ||
        t.first > t.last || t.last > n)
      return ffi::Error::InvalidArgument("jaxprec: the factors' arrays have been altered");
    if (i && t.phase != tasks[i - 1].phase) ends.emplace_back();
    entries = t.value_begin;
  }
  const T* first = value.typed_data<T>();
  const uint32_t* order = orders.typed_data();
  const Solver<T> solver = {order, order + n,      order + 2 * n,     index.typed_data(), tasks,
                            first, first + values, b.typed_data<T>(), x.typed_data<T>(),  n,
                            k,     std::move(ends)};
  return solver.Solve(pool, Workers(pool, entries + 4 * n, k * sizeof(T)));
}

template <class T>
ffi::Error MultiplyAs(ffi::ThreadPool pool, Indices start, Indices column, ffi::AnyBuffer value,
                      ffi::AnyBuffer x, ffi::AnyBuffer y) {
  const size_t n = y.dimensions()[0], k = x.dimensions()[1];
  const size_t entries =
      std::min<size_t>({start.typed_data()[n], column.element_count(), value.element_count()});
  const size_t workers = Workers(pool, entries, k * sizeof(T)), pieces = 4 * workers;
  ShareTasks(pool, workers, {pieces}, [&](size_t piece, size_t) {
    Chosen<T>().multiply({start.typed_data(), column.typed_data(), value.typed_data<T>(), x.typed_data<T>(),
                          y.typed_data<T>(), entries, size_t(x.dimensions()[0]), k, n * piece / pieces,
                          n * (piece + 1) / pieces});
  });
  return ffi::Error::Success();
}

// Whether `in` is an (m, k) and `out` an (n, k) array of the same floats as `value`.
bool Fit(size_t n, ffi::AnyBuffer value, ffi::AnyBuffer in, ffi::AnyBuffer out) {
  const ffi::DataType type = value.element_type();
  return (type == ffi::F32 || type == ffi::F64) && in.element_type() == type && out.element_type() == type &&
         in.dimensions().size() == 2 && out.dimensions().size() == 2 && size_t(out.dimensions()[0]) == n &&
         in.element_count() > 0 && out.dimensions()[1] == in.dimensions()[1];
}

ffi::Error Misfit() { return ffi::Error::InvalidArgument("jaxprec: the operand does not fit the matrix"); }

ffi::Error Solve(ffi::ThreadPool pool, Indices orders, Indices tasks, Indices index, ffi::AnyBuffer value,
                 ffi::AnyBuffer b, ffi::Result<ffi::AnyBuffer> x) {
  if (!Fit(orders.element_count() / 3, value, b, *x) || b.element_count() != x->element_count())
    return Misfit();
  return (b.element_type() == ffi::F32 ? SolveAs<float> : SolveAs<double>)(pool, orders, tasks, index, value,
                                                                           b, *x);
}

ffi::Error Times(ffi::ThreadPool pool, Indices start, Indices column, ffi::AnyBuffer value, ffi::AnyBuffer x,
                 ffi::Result<ffi::AnyBuffer> y) {
  if (!Fit(start.element_count() - 1, value, x, *y)) return Misfit();
  return (x.element_type() == ffi::F32 ? MultiplyAs<float> : MultiplyAs<double>)(pool, start, column, value,
                                                                                 x, *y);
}

auto WithPool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Indices>().Arg<Indices>(); }

}  // namespace

JAXPREC_EXPORT int jaxprec_vector_bytes(int bytes) {
  if (bytes > 0) vector_bytes = std::min(bytes >= 64 ? 64 : bytes >= 32 ? 32 : 16, WidestVector());
  return vector_bytes;
}

// Caps the threads of each call at `threads`; 0 lifts the cap.
JAXPREC_EXPORT void jaxprec_most_threads(int threads) { most_threads = threads > 0 ? threads : SIZE_MAX; }

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxprec_sweeps, Solve,
    WithPool().Arg<Indices>().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_multiply, Times,
                              WithPool().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());
#pragma GCC visibility pop

}  // namespace jaxprec
