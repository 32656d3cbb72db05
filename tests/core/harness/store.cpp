#include <core/harness/store.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <ostream>
#include <random>
#include <utility>

namespace hostattn::test {
namespace {

std::int64_t longest(const std::vector<std::int32_t>& lengths) {
  return lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
}

std::int64_t tokens_before(const std::vector<std::int32_t>& lengths, std::int64_t sequence) {
  return std::accumulate(lengths.begin(), lengths.begin() + sequence, std::int64_t{0});
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const StoreKind& kind) {
  constexpr std::array kLayouts{"bnsd", "bsnd", "packed", "nz", "padded", "scattered", "transposed"};
  constexpr std::array kScales{"", "tensor", "head", "token", "channel", "page", "page and channel"};
  stream << name_of(kind.dtype) << ' ' << kLayouts.at(static_cast<std::size_t>(kind.layout));
  if (kind.holder == Holder::list) stream << " list";
  if (kind.holder == Holder::paged) stream << " pages of " << kind.page_size;
  if (kind.scales != Scales::none) stream << " scaled per " << kScales.at(static_cast<std::size_t>(kind.scales));
  return stream;
}

Store::Store(const StoreKind& kind, StoreShape shape) : kind_(kind), shape_(std::move(shape)) {
  const auto batch = static_cast<std::int64_t>(shape_.lengths.size());
  const auto add_tensor = [&](std::int64_t sequences, std::int64_t tokens) {
    tensors_.emplace_back(Extents{sequences, shape_.heads, tokens, shape_.channels}, Storage{kind.dtype, kind.layout},
                          kind.guard);
    entries_.push_back(tensors_.back().view());
  };
  if (kind.holder == Holder::paged) {
    make_pages();
  } else if (kind.holder == Holder::list) {
    for (const std::int32_t length : shape_.lengths) add_tensor(1, length + shape_.padding);
  } else if (kind.layout == Layout::packed) {
    add_tensor(1, tokens_before(shape_.lengths, batch));
  } else {
    add_tensor(batch, longest(shape_.lengths) + shape_.padding);
  }
  if (kind.scales != Scales::none) make_scales();
}

void Store::make_pages() {
  const std::int64_t page_size = kind_.page_size;
  const auto batch = static_cast<std::int64_t>(shape_.lengths.size());
  max_pages_ = (longest(shape_.lengths) + shape_.padding + page_size - 1) / page_size;

  std::vector<std::int32_t> order(static_cast<std::size_t>(batch * max_pages_));
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::minstd_rand(static_cast<unsigned>(shape_.channels)));

  for (std::int64_t sequence = 0; sequence < batch; ++sequence) {
    for (std::int64_t page = 0; page < max_pages_; ++page) {
      const bool used = page * page_size < shape_.lengths[static_cast<std::size_t>(sequence)];
      const bool shared = (page + 1) * page_size <= shape_.shared_tokens;
      const std::int32_t wild = page % 2 == 0 ? -1 : std::numeric_limits<std::int32_t>::max();
      page_table_.push_back(used ? order[static_cast<std::size_t>((shared ? 0 : sequence) * max_pages_ + page)] : wild);
    }
  }
  tensors_.emplace_back(Extents{batch * max_pages_, shape_.heads, page_size, shape_.channels},
                        Storage{kind_.dtype, kind_.layout}, kind_.guard);
}

void Store::make_scales() {
  const Scales per = kind_.scales;
  const auto batch = static_cast<std::int64_t>(shape_.lengths.size());
  Extents shape = kind_.holder == Holder::list
                      ? Extents{batch, shape_.heads, longest(shape_.lengths) + shape_.padding, shape_.channels}
                      : tensor().view().shape;
  if (per == Scales::tensor || per == Scales::head || per == Scales::channel) shape[kBatchAxis] = 1;
  if (per == Scales::tensor) shape[kHeadAxis] = 1;
  if (per != Scales::token) shape[kTokenAxis] = 1;
  if (per != Scales::channel && per != Scales::page_channel) shape[kChannelAxis] = 1;
  scales_ = GuardedTensor(shape, {DType::f32, kind_.layout == Layout::nz ? Layout::bnsd : kind_.layout}, kind_.guard);

  const Values noise = normal(static_cast<std::uint64_t>(kind_.dtype));
  for (std::int64_t sequence = 0; sequence < batch; ++sequence) {
    for_each_place({1, shape[kHeadAxis], shape_.lengths[static_cast<std::size_t>(sequence)], 1}, [&](const At& row) {
      const At place = scale_place_of({sequence, row.head, row.token, 0});
      if (!std::isnan(scales_.get(place))) return;
      scales_.set_row(place.batch, place.head, place.token, [&](std::int64_t channel) {
        return 0.03F + 0.02F * std::abs(noise({place.batch, place.head, place.token, channel}));
      });
    });
  }
}

MutableCache Store::cache() const {
  return kind_.scales == Scales::none ? elements() : scaled(elements(), scales_.view());
}

MutableCache Store::elements() const {
  if (kind_.holder == Holder::paged) return paged(tensor().view(), {page_table_, max_pages_});
  if (kind_.holder == Holder::list) return list(entries_);
  return tensor().view();
}

const GuardedTensor& Store::tensor_of(std::int64_t sequence) const {
  return tensors_[static_cast<std::size_t>(kind_.holder == Holder::list ? sequence : 0)];
}

At Store::place_of(const At& at) const {
  if (kind_.holder == Holder::paged) {
    const auto entry = static_cast<std::size_t>(at.batch * max_pages_ + at.token / kind_.page_size);
    return {page_table_[entry], at.head, at.token % kind_.page_size, at.channel};
  }
  if (kind_.holder == Holder::list) return {0, at.head, at.token, at.channel};
  if (kind_.layout != Layout::packed) return at;
  return {0, at.head, tokens_before(shape_.lengths, at.batch) + at.token, at.channel};
}

At Store::scale_place_of(const At& at) const {
  const At place = kind_.holder == Holder::list ? at : place_of(at);
  const Extents& shape = scales_.view().shape;
  return {place.batch % shape[kBatchAxis], place.head % shape[kHeadAxis], place.token % shape[kTokenAxis],
          place.channel % shape[kChannelAxis]};
}

float Store::scale_of(const At& at) const { return scales_.get(scale_place_of(at)); }

void Store::set_scale(const At& row, float scale) const {
  const At place = scale_place_of(row);
  scales_.set_row(place.batch, place.head, place.token, [scale](std::int64_t) { return scale; });
}

float Store::get(const At& at) const {
  const float element = tensor_of(at.batch).get(place_of(at));
  return kind_.scales == Scales::none ? element : element * scale_of(at);
}

void Store::fill(const Values& values) const {
  std::int64_t sequence = 0;
  for (const std::int32_t length : shape_.lengths) {
    for_each_place({1, shape_.heads, length, 1}, [&](const At& row) {
      const At place = place_of({sequence, row.head, row.token, 0});
      tensor_of(sequence).set_row(place.batch, place.head, place.token, [&](std::int64_t channel) {
        const At at{sequence, row.head, row.token, channel};
        return kind_.scales == Scales::none ? values(at) : values(at) / scale_of(at);
      });
    });
    ++sequence;
  }
}

Dense Store::dense(std::int64_t sequence) const {
  Dense result(shape_.heads, shape_.lengths[static_cast<std::size_t>(sequence)], shape_.channels);
  for_each_place({1, result.heads, result.tokens, 1}, [&](const At& row) {
    At place = place_of({sequence, row.head, row.token, 0});
    for (; place.channel < result.channels; ++place.channel) {
      const float element = tensor_of(sequence).get(place);
      result(row.head, row.token, place.channel) =
          kind_.scales == Scales::none ? element : element * scale_of({sequence, row.head, row.token, place.channel});
    }
  });
  return result;
}

std::vector<unsigned char> Store::bytes() const {
  std::vector<unsigned char> all;
  for (const GuardedTensor& each : tensors_) {
    all.insert(all.end(), each.buffer().data(), each.buffer().data() + each.buffer().size());
  }
  return all;
}

}  // namespace hostattn::test
