// A column for each row, with the largest product of entries (Duff and Koster 2001).
//
// SciPy's matchings did not end on a Laplacian of 6400 shuffled rows.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

namespace jaxprec {

// The column of each row. Each row takes the shortest augmenting path, by Dijkstra's method. If one has no
// such path, it and all later rows get -1.
inline std::vector<int32_t> Matching(int32_t n, const int32_t* start, const int32_t* column,
                                     const double* value) {
  std::vector<double> cost(start[n]), price(n), distance(n, INFINITY);
  for (int32_t e = 0; e < start[n]; ++e)
    cost[e] = -std::log(std::isnormal(value[e]) ? std::fabs(value[e]) : 1e-308);
  std::vector<int32_t> entry_of(n, -1), row_of(n, -1), via_row(n), via_entry(n), settled_by(n, -1);
  std::vector<int32_t> result(n, -1), reached;

  for (int32_t root = 0; root < n; ++root) {
    using Candidate = std::tuple<double, int32_t, int32_t>;  // among equals, free columns and then the oldest
    int32_t count = 0;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto scan = [&](int32_t i, double offset) {
      for (int32_t e = start[i]; e < start[i + 1]; ++e) {
        const int32_t j = column[e];
        const double length = offset + cost[e] - price[j];
        if (settled_by[j] == root || length >= distance[j]) continue;
        if (distance[j] == INFINITY) reached.push_back(j);
        distance[j] = length;
        via_row[j] = i;
        via_entry[j] = e;
        queue.emplace(length, row_of[j] < 0 ? -(j == i) : ++count, j);
      }
    };
    int32_t end = -1;
    scan(root, 0);
    while (end < 0) {
      if (queue.empty()) return result;
      const int32_t j = std::get<2>(queue.top()), i = row_of[j];
      queue.pop();
      if (std::exchange(settled_by[j], root) == root) continue;
      if (i < 0)
        end = j;
      else
        scan(i, distance[j] - cost[entry_of[i]] + price[j]);
    }

    const double shortest = distance[end];
    for (const int32_t j : reached) {
      if (settled_by[j] == root) price[j] += distance[j] - shortest;
      distance[j] = INFINITY;
    }
    reached.clear();
    for (int32_t j = end; j >= 0;) {
      const int32_t i = row_of[j] = via_row[j];
      entry_of[i] = via_entry[j];
      j = std::exchange(result[i], j);
    }
  }
  return result;
}

}  // namespace jaxprec
