// The part of a back end's table that reads and writes the element types.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/problem/addressing.hpp>

#include <cstddef>

namespace hostattn::detail {

struct RowFunctions {
  // Reads a row as f32, without scales. `to` has room for a whole number of 16 channels.
  void (*read_row)(const RowFormat& format, const std::byte* row, Index channels, float* to);

  // Writes the tokens of `from` that begin at `first` to these tokens of `to`, with the scales of both.
  void (*convert_rows)(const CacheRows& from, Index first, const CacheRows& to, KeyRange tokens, Index channels);
};

}  // namespace hostattn::detail
