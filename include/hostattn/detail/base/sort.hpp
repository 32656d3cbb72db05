// Sorting whose code belongs to this copy of the library.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <algorithm>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// Each function of a heap sort has the comparison, and so the ABI namespace, in its symbol. Some of std::sort's do not,
// and a linker could take those from an object that was built for a newer processor.
template <class T, class IsBefore>
void heap_sort(T* first, T* last, IsBefore is_before) {
  if (std::is_sorted(first, last, is_before)) return;
  std::make_heap(first, last, is_before);
  std::sort_heap(first, last, is_before);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
