// The direct solver's entry points: FFI handlers for compiled programs, and plain routines for the host.
#include <cstdio>
#include <system_error>

#include "cache.h"
#include "matching.h"
#include "xla/ffi/api/ffi.h"

namespace jaxprec {
namespace {

namespace ffi = xla::ffi;

// The factorisations that a pattern is analysed for: in a compiled program, and on the host.
constexpr double kManyTimes = 1000, kFewTimes = 2;
constexpr size_t kColumns = 8;  // right-hand sides that pass through a front together

size_t Workers(const Analysis& analysis, size_t threads) {
  return std::clamp<size_t>(analysis.cycles / 5e5, 1, std::clamp<size_t>(threads, 1, most_threads));
}

// The text of the error that `run` ends with, or nothing.
template <class Run>
std::string Attempt(const Run& run) try {
  run();
  return "";
} catch (const Failure& failure) {
  return failure.what();
} catch (const std::bad_alloc&) {
  return "TooLargeError: the factorisation ran out of memory. Use a coarser mesh, jp.amg or jp.ilu.";
} catch (const std::system_error&) {
  return "TooLargeError: the factorisation could not start a thread. Raise the limit on processes.";
}

// Solves for b and x of shape (n, k), kColumns at a time. If it `is_checked`, each solution is refined.
template <class T>
void SolveColumns(Inverse& inverse, const T* b, T* x, size_t k, bool transposed, bool is_checked,
                  Crew& crew) {
  const size_t n = inverse.analysis->pattern.size(), most = std::min(k, kColumns);
  const Numbers memory(2 * most * n);
  double *const loads = memory.data(), *const solutions = is_checked ? loads + most * n : loads;
  for (size_t first = 0; first < k; first += most) {
    const size_t count = std::min(most, k - first);
    for (size_t j = 0; j < count; ++j)
      for (size_t i = 0; i < n; ++i) loads[j * n + i] = b[i * k + first + j];
    if (is_checked)
      inverse.Solve(loads, solutions, count, transposed, crew);
    else
      inverse.Substitute(solutions, count, transposed, crew);
    for (size_t j = 0; j < count; ++j)
      for (size_t i = 0; i < n; ++i) x[i * k + first + j] = solutions[j * n + i];
  }
}

template <class T>
ffi::Error SolveAs(ffi::ThreadPool pool, Indexing given, const T* values, const T* b, T* x, size_t k,
                   bool transposed, bool throws) {
  const std::string error = Attempt([&] {
    Cache& cache = Cache::Only();
    const auto record = cache.Analysed(given, values, {kManyTimes});
    Crew::Gather(pool, Workers(*record->analysis, pool.num_threads()), [&](Crew& crew) {
      auto inverse = cache.Borrow(*record, values, given.entries, crew);
      SolveColumns(*inverse, b, x, k, transposed, true, crew);
      cache.Return(*record, std::move(inverse));
    });
  });
  if (error.empty()) return ffi::Error::Success();
  std::fill_n(x, given.n * k, NAN);
  return throws || error.rfind("TooLarge", 0) == 0 ? ffi::Error::InvalidArgument(error)
                                                   : ffi::Error::Success();
}

// The handler of `spsolve`. If `starts` has a single item, `indices` has a row and a column for each entry.
ffi::Error Solve(ffi::ThreadPool pool, ffi::Buffer<ffi::S32> starts, ffi::Buffer<ffi::S32> indices,
                 ffi::AnyBuffer values, ffi::AnyBuffer b, ffi::Result<ffi::AnyBuffer> x, bool transposed,
                 bool throws) {
  const ffi::DataType type = values.element_type();
  const size_t entries = values.element_count(), n = b.dimensions().size() == 2 ? b.dimensions()[0] : 0;
  const bool has_rows = starts.element_count() == 1;
  if (n == 0 || (n + 2 * entries) >> 31 || (type != ffi::F32 && type != ffi::F64) ||
      b.element_type() != type || x->size_bytes() != b.size_bytes() ||
      indices.element_count() != entries * (1 + has_rows) || (!has_rows && starts.element_count() != n + 1))
    return ffi::Error::InvalidArgument("jaxprec: the operand does not fit the matrix");
  const Indexing given = {int32_t(n), entries, indices.typed_data(),
                          has_rows ? nullptr : starts.typed_data()};
  const auto as = [&](auto zero) {
    using T = decltype(zero);
    return SolveAs(pool, given, values.typed_data<T>(), b.typed_data<T>(), x->typed_data<T>(),
                   b.dimensions()[1], transposed, throws);
  };
  return type == ffi::F32 ? as(0.0f) : as(0.0);
}

// Passes `holds` on if all of it is true. Otherwise it fails with the `message`, in which each {} stands for
// the next of that member's `details`.
ffi::Error Require(ffi::Buffer<ffi::PRED> holds, ffi::Buffer<ffi::F32> details,
                   ffi::ResultBuffer<ffi::PRED> result, std::string_view message) {
  const size_t members = holds.element_count();
  const size_t member =
      std::find(holds.typed_data(), holds.typed_data() + members, false) - holds.typed_data();
  std::copy_n(holds.typed_data(), members, result->typed_data());
  if (member == members) return ffi::Error::Success();
  std::string text(message);
  const size_t count = details.element_count() / members;
  for (size_t i = 0, at; i < count && (at = text.find("{}")) != text.npos; ++i) {
    const double detail = details.typed_data()[member * count + i];
    char number[32];
    std::snprintf(number, sizeof number, detail == std::round(detail) ? "%.9g" : "%g", detail);
    text.replace(at, 2, number);
  }
  return ffi::Error::InvalidArgument(text);
}

// The thread pool for calls from outside XLA: each helper is a new thread.
struct NewThreads {
  template <class Run>
  void Schedule(Run run) try {
    std::thread(run).detach();
  } catch (const std::system_error&) {  // the others do its share
  }
};

// Calls `run`, and returns the text of its error, which lasts until this thread's next call.
template <class Run>
const char* OnHost(const Run& run) {
  thread_local std::string error;
  error = Attempt(run);
  return error.c_str();
}

template <class Lead>
void WithThreads(const Analysis& analysis, int32_t threads, const Lead& lead) {
  NewThreads pool;
  Crew::Gather(pool, Workers(analysis, threads), lead);
}

}  // namespace

// Sets the callback that orders the unknowns, and the bytes that the process may use.
JAXPREC_EXPORT void jaxprec_configure(Orderer orderer, double memory) {
  Cache::Only().orderer = orderer;
  memory_limit = memory;
}

// Factors a matrix in compressed rows into `result`, which the caller must free. Returns any error's text.
JAXPREC_EXPORT const char* jaxprec_invert(int32_t n, const int32_t* starts, const int32_t* columns,
                                          const double* values, int32_t threads, Inverse** result) {
  return OnHost([&] {
    const size_t entries = starts[n];
    auto inverse = std::make_unique<Inverse>(
        Cache::Only().Analysed({n, entries, columns, starts}, values, {kFewTimes})->analysis);
    WithThreads(*inverse->analysis, threads, [&](Crew& crew) { inverse->Assign(values, entries, crew); });
    *result = inverse.release();
  });
}

JAXPREC_EXPORT const char* jaxprec_solve(Inverse* inverse, const double* b, double* x, int32_t k,
                                         int32_t transposed, int32_t is_checked, int32_t threads) {
  return OnHost([&] {
    WithThreads(*inverse->analysis, threads,
                [&](Crew& crew) { SolveColumns(*inverse, b, x, k, transposed, is_checked, crew); });
  });
}

// As jaxprec_refactor, but by the complete factors, of which it keeps the entries in the pattern. Returns 0
// if they would be over twice as many, or lack a pivot.
JAXPREC_EXPORT int32_t jaxprec_truncate(int32_t n, const int32_t* l_start, const int32_t* l_row, double* l,
                                        const int32_t* u_start, const int32_t* u_row, double* u,
                                        const int32_t* starts, const int32_t* indices, const double* values,
                                        const int32_t* rows, const int32_t* columns, int32_t threads) {
  bool is_done = false;
  Attempt([&] {
    const Request request = {0, {rows, rows + n}, {columns, columns + n}, double(l_start[n]) + u_start[n]};
    const auto analysis =
        Cache::Only().Analysed({n, size_t(starts[n]), indices, starts}, values, request)->analysis;
    Factors factors(*analysis);
    WithThreads(*analysis, threads, [&](Crew& crew) {
      is_done = factors.Factor(values, nullptr, false, INFINITY, crew) &&
                factors.Extract(columns, {l_start, l_row, l}, {u_start, u_row, u}, crew);
    });
  });
  return is_done;
}

// The first row that cannot have a column of its own, or n. Returns -1 if memory runs out.
JAXPREC_EXPORT int32_t jaxprec_unmatched(int32_t n, const int32_t* starts, const int32_t* columns,
                                         const double* values) try {
  const Integers matched = Matching(n, starts, columns, values);
  return std::find(matched.begin(), matched.end(), -1) - matched.begin();
} catch (const std::bad_alloc&) {
  return -1;
}

JAXPREC_EXPORT int64_t jaxprec_entries(const Inverse* inverse) { return inverse->Entries(); }

JAXPREC_EXPORT int32_t jaxprec_positive(const Inverse* inverse) { return inverse->Positive(); }

JAXPREC_EXPORT void jaxprec_free(Inverse* inverse) { delete inverse; }

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_spsolve, Solve,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<bool>("transposed")
                                  .Attr<bool>("throws"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxprec_require, Require,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::PRED>>()
                                  .Attr<std::string_view>("message"));
#pragma GCC visibility pop

}  // namespace jaxprec
