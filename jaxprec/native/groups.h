// Cuts rows into the groups of format.h, with little padding and in long runs.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "format.h"

namespace jaxprec {

// Entries are numbered from 1. The value stream holds their numbers, and 0 for padding.
struct Entry {
  int32_t column;
  uint32_t number;
};

// A row off the diagonal, or a part of it.
struct Row {
  int32_t id;
  uint32_t scale;  // the diagonal's number, or 0 to leave it unscaled
  Entry *first, *last;
  Entry* begin() const { return first; }
  Entry* end() const { return last; }
  int32_t size() const { return last - first; }
};

// Appends to the two streams, which are zero beyond their ends.
class Writer {
 public:
  Writer(int32_t n, uint32_t* index, uint32_t* value) : index(index), value(value), mark(n), level(n) {}

  // Writes rows that are in an order in which they can be solved, and are all scaled or all not.
  void Write(const Row* rows, size_t count) {
    header = nullptr;
    for (size_t first = 0; first < count; first += kWindow)
      Window(rows + first, std::min(kWindow, count - first));
  }

  uint32_t *index, *value;

 private:
  static constexpr size_t kWindow = 8192;  // rows are reordered among this many neighbours, to stay in cache
  static constexpr int32_t kLong = 12;  // the entries from which unlike rows are searched for shared columns

  struct Unit {
    const Row* rows;
    int32_t size, length, level;
  };

  struct Column {
    int32_t id, count;
    std::array<uint32_t, kLanes> numbers;
  };

  void Window(const Row* rows, int32_t size) {
    FindUnits(rows, size);
    for (Unit& unit : units) {
      for (int r = 0; r < unit.size; ++r)
        for (const Entry& e : unit.rows[r]) unit.level = std::max(unit.level, level[e.column] + 1);
      for (int r = 0; r < unit.size; ++r) level[unit.rows[r].id] = unit.level;
    }
    // Rows of one level are independent. With equal lengths side by side they need no padding, and the
    // processor predicts where their loops end. Lengths fall and rise in turn, as a group may span two
    // levels.
    auto key = [](const Unit& u) {
      return int64_t{u.level} << 40 | int64_t{u.size} << 32 | (u.level % 2 ? u.length : INT32_MAX - u.length);
    };
    std::stable_sort(units.begin(), units.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
    std::array<Row, kLanes> waiting;
    int lanes = 0;
    auto flush = [&] { Group(waiting.data(), lanes, false), lanes = 0; };
    for (const Unit& unit : units) {
      if (unit.size == 1) {
        waiting[lanes++] = *unit.rows;
        if (lanes == kLanes) flush();
        continue;
      }
      if (lanes && level[waiting[0].id] < unit.level) flush();
      Group(unit.rows, kLanes, true);
    }
    if (lanes) flush();
    for (int32_t i = 0; i < size; ++i) level[rows[i].id] = 0;
  }

  // Four successive rows with much the same columns are one unit; any other row is a unit by itself.
  void FindUnits(const Row* rows, int32_t size) {
    units.clear();
    int64_t entries = 0, distinct = 0;
    for (int32_t first = 0, last = 0; first < size;) {
      for (; last < std::min(size, first + kLanes); entries += rows[last++].size())
        for (const Entry& e : rows[last]) distinct += !mark[e.column]++;
      const bool alike = last - first == kLanes && entries >= 16 && 4 * entries >= 11 * distinct;
      units.push_back({rows + first, alike ? kLanes : 1, alike ? int32_t(distinct) : rows[first].size(), 0});
      for (const int32_t end = first + units.back().size; first < end; entries -= rows[first++].size())
        for (const Entry& e : rows[first]) distinct -= !--mark[e.column];
    }
  }

  // Lists the group's rows, and then its other columns.
  void FindColumns(const Row* rows, int lanes) {
    columns.assign(kLanes, {rows[0].id, 0, {}});
    for (int r = 0; r < lanes; ++r) columns[r].id = rows[r].id, mark[rows[r].id] = 1 + r;
    for (int r = 0; r < lanes; ++r)
      for (const Entry& e : rows[r]) {
        if (!mark[e.column]) columns.push_back({e.column, 0, {}}), mark[e.column] = columns.size();
        Column& column = columns[mark[e.column] - 1];
        ++column.count, column.numbers[r] = e.number;
      }
    for (const Column& column : columns) mark[column.id] = 0;
  }

  // How many vectors of own columns leave the fewest vectors in all. One more pays while it takes the last
  // lone entries of two rows, or entries of three rows that have them in pairs.
  uint32_t OwnLength(bool shares) const {
    std::array<uint32_t, kLanes> lone = {}, rare = {};
    for (auto c = columns.begin() + kLanes; c < columns.end(); ++c)
      for (int r = 0; r < kLanes; ++r) {
        lone[r] += c->numbers[r] && (c->count == 1 || !shares);
        rare[r] += c->numbers[r] && c->count <= 2;
      }
    std::sort(lone.begin(), lone.end()), std::sort(rare.begin(), rare.end());
    return shares ? std::max(lone[2], rare[1]) : lone[3];
  }

  void Group(const Row* rows, int lanes, bool shares) {
    FindColumns(rows, lanes);
    for (int r = 0; r < lanes; ++r) shares |= rows[r].size() >= kLong;
    Header shape = {};
    shape.scaled = rows[0].scale != 0, shape.own = OwnLength(shares);
    shape.coupled = columns[0].count || columns[1].count || columns[2].count;
    if (shares || shape.coupled || shape.own > kShort) shape.own += shape.own % 2;
    indices.assign(kLanes * (1 + size_t{shape.own}), rows[0].id);
    for (int r = 0; r < lanes; ++r) indices[r] = rows[r].id;
    std::array<uint32_t, kLanes> used = {};
    for (int count = 1; count <= kLanes && shape.own; ++count)  // the rarest columns take the own places
      for (auto c = columns.begin() + kLanes; c < columns.end(); ++c) {
        if (c->count != count) continue;
        bool fits = true;
        for (int r = 0; r < kLanes; ++r) fits &= !c->numbers[r] || used[r] < shape.own;
        for (int r = 0; r < kLanes && fits; ++r) {
          if (!c->numbers[r]) continue;
          const size_t place = size_t{kLanes} * used[r]++ + r;
          indices[kLanes + place] = c->id, value[place] = c->numbers[r], c->count = 0;
        }
      }
    value += size_t{kLanes} * shape.own;
    for (auto c = columns.begin() + kLanes; c < columns.end(); ++c)
      if (c->count)
        indices.push_back(c->id), value = std::copy_n(c->numbers.data(), kLanes, value), ++shape.shared;
    for (; shape.shared % kLanes; ++shape.shared) indices.push_back(rows[0].id), value += kLanes;
    for (int r = 0; r < kLanes && shape.scaled; ++r) *value++ = r < lanes ? rows[r].scale : 0;
    for (int r = 1; r < kLanes && shape.coupled; ++r)
      for (int j = 0; j < r; ++j) *value++ = columns[j].numbers[r];
    WriteIndices(shape);
  }

  // Writes a group's indices: in the last run if they suit it, and else in a new one.
  void WriteIndices(Header shape) {
    const auto [low, high] = std::minmax_element(indices.begin(), indices.end());
    auto reaches = [low = *low, high = *high](int32_t base) {
      return base * kBaseUnit <= low && high - base * kBaseUnit < kNarrow;
    };
    const int32_t centred = std::max(0, (*low + *high - kNarrow) / 2) / kBaseUnit;
    shape.base = header && reaches(header->base) ? header->base : centred;
    if (!reaches(shape.base)) shape.wide = 1, shape.base = 0;
    auto key = [](const Header& h) {
      return std::array<uint32_t, 6>{h.base, h.wide, h.scaled, h.coupled, h.own, h.shared};
    };
    if (!header || key(*header) != key(shape) || header->groups == 1023)
      *(header = reinterpret_cast<Header*>(index)) = shape, index += kHeader;
    ++header->groups;
    typedef uint16_t __attribute__((may_alias)) Narrow;
    for (size_t i = 0; i < indices.size(); ++i) {
      if (shape.wide)
        index[i] = indices[i];
      else
        reinterpret_cast<Narrow*>(index)[i] = indices[i] - shape.base * kBaseUnit;
    }
    index += shape.Words();
  }

  Header* header = nullptr;    // that of the run which the last group belongs to
  std::vector<int32_t> mark;   // scratch for each column; zero between uses
  std::vector<int32_t> level;  // each row's level if it is in the window, else 0
  std::vector<Unit> units;
  std::vector<Column> columns;
  std::vector<int32_t> indices;
};

}  // namespace jaxprec
