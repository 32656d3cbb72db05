// The part of a back end's table that reads and writes the element types.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/problem/addressing.hpp>

#include <cstddef>

namespace hostattn::detail {

// Reading and writing single rows, as f32. Arrays of floats have room for a whole number of 16 channels.
struct RowFunctions {
  void (*read_row)(const RowFormat& format, const std::byte* row, Index channels, float* to);
  void (*write_row)(const float* from, float factor, Index channels, const RowFormat& format, std::byte* row);
};

}  // namespace hostattn::detail
