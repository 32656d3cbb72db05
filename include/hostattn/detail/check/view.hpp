// Checks of one tensor or array, shared by every call. After them no offset into it can overflow.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/detail/check/overlap.hpp>
#include <hostattn/detail/problem/problem.hpp>

#include <cstdint>
#include <initializer_list>

namespace hostattn::detail {

// How much of a call exists yet. Each level includes the ones before it.
enum class Depth {
  shapes,   // types, extents and options; nothing is read
  lengths,  // the arrays of lengths too
  memory,   // everything
};

// What an argument is for, which decides the element types that it may have.
enum class Role { plain, cache, mask, indices };

// A bound on a tensor's elements and bytes that no address space reaches, and that leaves room for sums and products.
inline constexpr Index kMaxTensorSize = Index{1} << 48;

inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_dtype(Name name, DType dtype, Role role) {
  const auto only_for = [&](Role needed, const char* use) {
    return role == needed ? Status{} : invalid(name, " has dtype ", dtype, ", which is only for ", use);
  };
  if (role == Role::indices && dtype != DType::int32) return invalid(name, " has dtype ", dtype, "; it must be int32");
  switch (element_info(dtype).kind) {
    case ElementKind::real: return {};
    case ElementKind::block:
    case ElementKind::byte: return only_for(Role::cache, "keys and values");
    case ElementKind::flag: return only_for(Role::mask, "masks");
    case ElementKind::index: return only_for(Role::indices, "key indices");
    case ElementKind::unknown: break;
  }
  return invalid(name, " has the unknown dtype ", static_cast<int>(dtype));
}

inline Status check_type(Name name, const InputView& view, Role role) {
  HOSTATTN_TRY(check_dtype(name, view.dtype, role));
  if (view.format != Format::ND && view.format != Format::NZ) {
    return invalid(name, " has the unknown format ", static_cast<int>(view.format));
  }
  if (view.format == Format::NZ && is_block_type(view.dtype)) {
    return invalid(name, " is ", view.dtype, " and NZ; ", view.dtype, " must be ND");
  }
  return {};
}

inline Status check_shape(Name name, const InputView& view) {
  double elements = 1;
  for (const Index extent : view.shape) {
    if (extent < 0 || extent > kMaxExtent) {
      return invalid(name, " has shape ", view.shape, "; each extent must be between 0 and ", kMaxExtent);
    }
    elements *= static_cast<double>(most(extent, 1));
  }
  if (elements > double{kMaxTensorSize}) {
    return invalid(name, " has shape ", view.shape, ", whose product overflows the limit of 2^48 elements");
  }
  if (view.shape[kChannelAxis] % channels_per_step(view) != 0) {
    return invalid(name, " has ", view.shape[kChannelAxis], " channels; ",
                   view.format == Format::NZ ? "NZ" : name_of(view.dtype), " needs a multiple of ",
                   channels_per_step(view));
  }
  if (view.packed && view.shape[kBatchAxis] != 1) {
    return invalid(name, " is packed and has shape ", view.shape, "; its batch extent must be 1");
  }
  return {};
}

inline Index alignment_of(DType dtype) { return element_info(dtype).alignment; }

inline Status check_strides(Name name, const InputView& view) {
  if (!has_elements(view.shape)) return {};
  const Extents counts = step_counts(view);
  double bytes = 0;
  for (std::size_t axis = 0; axis < 4; ++axis) {
    if (counts[axis] == 1) continue;
    if ((view.byte_strides[axis] & (alignment_of(view.dtype) - 1)) != 0) {
      return invalid(name, " has byte strides ", view.byte_strides, "; each must be a multiple of its alignment, ",
                     alignment_of(view.dtype));
    }
    const double reach = static_cast<double>(view.byte_strides[axis]) * static_cast<double>(counts[axis] - 1);
    bytes += reach < 0 ? -reach : reach;
  }
  if (bytes > double{kMaxTensorSize}) {
    return invalid(name, " has shape ", view.shape, " and byte strides ", view.byte_strides,
                   ", which overflow the limit of 2^48 bytes");
  }
  return {};
}

inline Status check_pointer(Name name, const void* data, Index alignment) {
  if (data == nullptr) return invalid(name, " has null data, but is not empty");
  const Index excess = as_index(reinterpret_cast<std::uintptr_t>(data) & as_size(alignment - 1));
  if (excess == 0) return {};
  return invalid(name, " is misaligned by ", excess, " bytes; its data must be aligned to ", alignment);
}

inline Status check_view(Name name, const InputView& view, Role role, Depth depth) {
  HOSTATTN_TRY(check_type(name, view, role));
  HOSTATTN_TRY(check_shape(name, view));
  HOSTATTN_TRY(check_strides(name, view));
  if (depth < Depth::memory || !has_elements(view.shape)) return {};
  return check_pointer(name, view.data, alignment_of(view.dtype));
}

// An array with one entry per `each`, which is about to be read or written if `used`.
template <class T>
Status check_array(Name name, Span<T> array, Index expected, const char* each, bool used) {
  if (array.size() != as_size(expected)) {
    return invalid(name, " has ", array.size(), " entries; it needs ", expected, ", one per ", each);
  }
  return used && expected != 0 ? check_pointer(name, array.data(), alignof(T)) : Status{};
}

inline Status check_head_size(const char* name, Index size) {
  if (size < 1) return invalid(name, " has a head size of ", size, "; it must be at least 1");
  if (size > kMaxHeadSize) return unsupported(name, " has a head size of ", size, "; the limit is ", kMaxHeadSize);
  return {};
}

inline Index row_count(const Extents& shape) { return shape[kBatchAxis] * shape[kHeadAxis] * shape[kTokenAxis]; }

struct NamedByteRange {
  Name name;
  ByteRange bytes;
};

inline Status check_distinct_elements(Name name, const InputView& view) {
  if (!ByteRange(view).overlaps_itself()) return {};
  return invalid(name, " overlaps itself: it has shape ", view.shape, " and byte strides ", view.byte_strides);
}

inline Status check_apart(const NamedByteRange& written, std::initializer_list<NamedByteRange> others) {
  for (const NamedByteRange& other : others) {
    if (written.bytes.overlaps(other.bytes)) {
      return invalid(written.name, " overlaps ", other.name, "; what a call writes must lie apart from all else");
    }
  }
  return {};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
