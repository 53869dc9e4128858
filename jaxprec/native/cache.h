// The process's latest analyses and factors, found again by comparing indices and values in full.
#pragma once

#include <cstring>
#include <deque>
#include <list>

#include "inverse.h"

namespace jaxprec {

class Cache {
 public:
  static Cache& Only() {
    static Cache& cache = *new Cache;  // never destroyed: a solve may still be running at exit
    return cache;
  }

  // A pattern, with the inverses of its latest matrices. An inverse is out of the list while it is in use.
  struct Record {
    Integers indices, starts;
    Request request;
    std::shared_ptr<const Analysis> analysis;
    std::list<std::unique_ptr<Inverse>> inverses = {};  // the latest first
    size_t room = 1;                                    // how many inverses it may keep
    std::deque<size_t> digests = {};                    // the digests of the latest values
  };

  // The record of a pattern, which is analysed if it is new.
  template <class T>
  std::shared_ptr<Record> Analysed(Indexing given, const T* values, const Request& request) {
    const size_t indices = given.entries * (given.starts ? 1 : 2), starts = given.starts ? given.n + 1 : 0;
    const auto matches = [&](const std::shared_ptr<Record>& record) {
      return record->analysis->pattern.size() == given.n && record->request == request &&
             std::equal(given.indices, given.indices + indices, record->indices.begin(),
                        record->indices.end()) &&
             std::equal(given.starts, given.starts + starts, record->starts.begin(), record->starts.end()) &&
             !record->analysis->IsOutdated(values, given.entries);
    };
    std::unique_lock lock(mutex);
    const auto hit = std::find_if(records.begin(), records.end(), matches);
    if (hit != records.end()) {
      records.splice(records.begin(), records, hit);
      return records.front();
    }
    lock.unlock();  // the orderer waits for Python's lock, whose holder may be waiting for ours
    const auto record = std::make_shared<Record>(
        Record{{given.indices, given.indices + indices},
               {given.starts, given.starts + starts},
               request,
               std::make_shared<Analysis>(given, std::vector<double>(values, values + given.entries), request,
                                          orderer)});
    lock.lock();
    records.push_front(record);
    Trim();
    return record;
  }

  // The inverse for these values, to `Return` after use. A pattern has room for one more whenever a matrix
  // comes back after it was dropped, as each of a batch does in the backward pass.
  template <class T>
  std::unique_ptr<Inverse> Borrow(Record& record, const T* values, size_t count, Crew& crew) {
    std::unique_ptr<Inverse> inverse;
    {
      std::lock_guard lock(mutex);
      auto& kept = record.inverses;
      const auto hit = std::find_if(kept.begin(), kept.end(), [&](auto& old) { return old->Has(values); });
      if (hit != kept.end()) {
        inverse = std::move(*hit);
        kept.erase(hit);
        return inverse;
      }
      const size_t digest = Digest(values, count);
      const bool is_back = std::count(record.digests.begin(), record.digests.end(), digest) > 0;
      record.room = std::min(record.room + is_back, kMostMatrices);
      record.digests.push_front(digest);
      record.digests.resize(std::min(record.digests.size(), kMostMatrices));
      if (!kept.empty() && (kept.size() >= record.room || kept.size() * kept.back()->Bytes() > kBytes)) {
        inverse = std::move(kept.back());  // whose memory is warm
        kept.pop_back();
      }
    }
    if (!inverse) inverse = std::make_unique<Inverse>(record.analysis);
    inverse->Assign(values, count, crew);
    return inverse;
  }

  void Return(Record& record, std::unique_ptr<Inverse> inverse) {
    std::lock_guard lock(mutex);
    record.inverses.push_front(std::move(inverse));
    if (record.inverses.size() > record.room) record.inverses.pop_back();
    Trim();
  }

  std::atomic<Orderer> orderer{nullptr};

 private:
  // The memory for inverses, and as much for patterns. The latest inverse and kFew patterns always stay.
  static constexpr size_t kBytes = 256 << 20;
  static constexpr size_t kFew = 4, kMostPatterns = 64, kMostMatrices = 256;

  // A hash of a sample of the values. It only decides how many inverses are kept.
  template <class T>
  static size_t Digest(const T* values, size_t count) {
    size_t digest = 0;
    for (size_t e = 0; e < count; e += 1 + count / 997) digest = 31 * digest + std::hash<T>()(values[e]);
    return digest;
  }

  // Drops the oldest inverses and patterns that exceed the limits.
  void Trim() {
    size_t patterns = 0, matrices = 0, pattern_bytes = 0, matrix_bytes = 0;
    records.remove_if([&](const std::shared_ptr<Record>& record) {
      record->inverses.remove_if(
          [&](auto& kept) { return matrices++ && (matrix_bytes += kept->Bytes()) > kBytes; });
      pattern_bytes += record->analysis->Bytes();
      return ++patterns > (pattern_bytes > kBytes ? kFew : kMostPatterns);
    });
  }

  std::mutex mutex;
  std::list<std::shared_ptr<Record>> records;  // the latest first
};

}  // namespace jaxprec
