#include <support/tensor.hpp>

#include <algorithm>
#include <cmath>

namespace hostattn::test {
namespace {

std::uint64_t mix(std::uint64_t bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 32)) * 0x9e3779b97f4a7c15U + 1;
  return bits ^ (bits >> 32);
}

// In elements or blocks, of which a token has `row`.
Extents strides_of(Layout layout, const Extents& shape, std::int64_t row) {
  const std::int64_t heads = shape[kHeadAxis];
  const std::int64_t tokens = shape[kTokenAxis];
  switch (layout) {
    case Layout::bnsd: return {heads * tokens * row, tokens * row, row, 1};
    case Layout::bsnd:
    case Layout::packed: return {tokens * heads * row, row, heads * row, 1};
    case Layout::nz: return {heads * tokens * row, tokens * row, kNzBlock, tokens * kNzBlock};
    case Layout::padded: return {heads * tokens * (row + 3), tokens * (row + 3), row + 3, 1};
    case Layout::scattered: return {heads * tokens * row * 2, tokens * row * 2, -row * 2, 2};
    case Layout::transposed: return {heads * tokens * row, tokens * row, 1, tokens};
  }
  return {};
}

}  // namespace

Values normal(std::uint64_t seed) {
  return [seed](const At& at) {
    std::uint64_t bits = mix(seed);
    for (const std::int64_t index : {at.batch, at.head, at.token, at.channel}) {
      bits = mix(bits + static_cast<std::uint64_t>(index));
    }
    // The Box-Muller transform.
    const float radius = (static_cast<float>(bits >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
    return std::sqrt(-2 * std::log(radius)) * std::cos(6.2831853F * turn);
  };
}

Values constant(float value) {
  return [value](const At&) { return value; };
}

GuardedTensor::GuardedTensor(const Extents& shape, Storage storage, Guard guard)
    : element_channels_(channels_of(storage.dtype)) {
  const bool is_nz = storage.layout == Layout::nz;
  const std::int64_t row = shape[kChannelAxis] / element_channels_;
  const Extents steps{shape[kBatchAxis], shape[kHeadAxis], shape[kTokenAxis], is_nz ? row / kNzBlock : row};
  Extents strides = strides_of(storage.layout, shape, row);

  std::int64_t lowest = 0;
  std::int64_t highest = size_of(storage.dtype) * (is_nz ? kNzBlock : 1);
  for (std::size_t axis = 0; axis < 4; ++axis) {
    strides[axis] *= size_of(storage.dtype);
    (strides[axis] < 0 ? lowest : highest) += strides[axis] * (steps[axis] - 1);
  }
  if (std::count(steps.begin(), steps.end(), 0) > 0) lowest = highest = 0;

  buffer_ = Buffer(static_cast<std::size_t>(highest - lowest), guard);
  view_ = {buffer_.data() - lowest,         storage.dtype, is_nz ? Format::NZ : Format::ND, shape, strides,
           storage.layout == Layout::packed};
}

unsigned char* GuardedTensor::address(const At& at) const {
  const Extents& strides = view_.byte_strides;
  unsigned char* row = static_cast<unsigned char*>(view_.data) + at.batch * strides[kBatchAxis] +
                       at.head * strides[kHeadAxis] + at.token * strides[kTokenAxis];
  if (view_.format == Format::ND) return row + at.channel / element_channels_ * strides[kChannelAxis];
  return row + at.channel / kNzBlock * strides[kChannelAxis] + at.channel % kNzBlock * size_of(view_.dtype);
}

float GuardedTensor::get(const At& at) const {
  return decode(view_.dtype, address(at), at.channel % element_channels_);
}

void GuardedTensor::set_row(std::int64_t batch, std::int64_t head, std::int64_t token,
                            const std::function<float(std::int64_t channel)>& value) const {
  std::array<float, q8_0::kChannels> values{};
  for (std::int64_t first = 0; first < view_.shape[kChannelAxis]; first += element_channels_) {
    for (std::int64_t i = 0; i < element_channels_; ++i) values[static_cast<std::size_t>(i)] = value(first + i);
    encode(view_.dtype, values.data(), address({batch, head, token, first}));
  }
}

void GuardedTensor::fill(const Values& values) const {
  for_each_place({view_.shape[kBatchAxis], view_.shape[kHeadAxis], view_.shape[kTokenAxis], 1}, [&](const At& row) {
    set_row(row.batch, row.head, row.token, [&](std::int64_t channel) {
      return values({row.batch, row.head, row.token, channel});
    });
  });
}

void for_each_place(const Extents& shape, const std::function<void(const At&)>& visit) {
  for (std::int64_t batch = 0; batch < shape[kBatchAxis]; ++batch) {
    for (std::int64_t head = 0; head < shape[kHeadAxis]; ++head) {
      for (std::int64_t token = 0; token < shape[kTokenAxis]; ++token) {
        for (std::int64_t channel = 0; channel < shape[kChannelAxis]; ++channel) visit({batch, head, token, channel});
      }
    }
  }
}

}  // namespace hostattn::test
