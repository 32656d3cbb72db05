// What ONNX's Attention and com.microsoft's MultiHeadAttention have in common: the past and present keys and values,
// broadcast masks, causality counted from the past, and the output's shape.
#pragma once

#include "node.hpp"

#include <limits>

namespace hostattn_ort {

/// The one attribute that is hostattn's own.
inline hostattn::Precision precision_of(const Ort::ConstKernelInfo& node) {
  using hostattn::Precision;
  const auto name = attribute<std::string>(node, "precision", name_of(Precision::automatic));
  for (const Precision each :
       {Precision::automatic, Precision::f32, Precision::f16, Precision::bf16, Precision::int8}) {
    if (name == name_of(each)) return each;
  }
  refuse("precision is '" + name + "'; it must be default, f32, f16, bf16 or int8");
}

/// Where an operator has its past_key input. past_value follows it, and the presents are outputs 1 and 2.
class KvHistory {
 public:
  KvHistory(const Ort::ConstKernelInfo& node, std::size_t past_key)
      : past_key_(past_key), has_past_(has_input(node, past_key)), has_present_(has_output(node, 1)) {
    if (has_past_ != has_input(node, past_key + 1)) refuse("past_key and past_value must be given together");
    if (has_present_ != has_output(node, 2)) refuse("present_key and present_value must be given together");
  }

  [[nodiscard]] bool has_past() const { return has_past_; }

  /// The past keys followed by the new ones, which it also writes to present_key.
  hostattn::InputView keys(Run& run, const Tensor& k, std::int64_t heads) const {
    return join(run, run.input(past_key_, "past_key"), k, heads, 1);
  }

  hostattn::InputView values(Run& run, const Tensor& v, std::int64_t heads) const {
    return join(run, run.input(past_key_ + 1, "past_value"), v, heads, 2);
  }

 private:
  hostattn::InputView join(Run& run, const std::optional<Tensor>& past, const Tensor& recent, std::int64_t heads,
                           std::size_t output) const {
    const hostattn::InputView tokens = recent.by_heads(heads);
    if (!past && !has_present_) return tokens;

    Shape shape(tokens.shape.begin(), tokens.shape.end());
    if (past) {
      if (past->shape.size() != 4 || past->shape != Shape{shape[0], shape[1], past->shape[2], shape[3]}) {
        past->refuse_shape("but for its tokens, it must be like " + recent.name + "'s " + text_of(shape));
      }
      shape[2] += past->shape[2];
    }
    const hostattn::OutputView all =
        (has_present_ ? run.output(output, "present", shape) : run.scratch("present", recent.type, shape)).by_heads(0);
    if (past) copy_tokens(run, past->by_heads(0), all, 0);
    copy_tokens(run, tokens, all, shape[2] - tokens.shape[hostattn::kTokenAxis]);
    return all;
  }

  static void copy_tokens(const Run& run, const hostattn::InputView& from, hostattn::OutputView to,
                          std::int64_t first) {
    to.data = static_cast<char*>(to.data) + first * to.byte_strides[hostattn::kTokenAxis];
    to.shape = from.shape;
    hostattn::ParallelFor pool(Run::workers(), [&](int count, hostattn::Work work) {
      run.parallel_for(count, [&](std::int64_t index) { work(static_cast<int>(index)); });
    });
    check(hostattn::convert(from, to, pool));
  }

  std::size_t past_key_;
  bool has_past_;
  bool has_present_;
};

/// A policy for causality and windows as ONNX counts them: query i of a sequence stands at key `offset + i`. That is
/// neither of hostattn's alignments when a step has a past, and more or fewer new keys than queries.
struct OffsetWindow {
  static constexpr std::int64_t kUnbounded = std::numeric_limits<std::int32_t>::max();

  std::vector<std::int64_t> offsets;  ///< One per sequence.
  std::int64_t left;
  std::int64_t right;

  [[nodiscard]] hostattn::mask::KeyRange keys(const hostattn::mask::Query& query) const {
    const std::int64_t position = offsets[static_cast<std::size_t>(query.sequence)] + query.index;
    return {position - left, position + right + 1};
  }
};

/// Views a mask that broadcasts to [batch, heads, queries, keys], as in numpy. hostattn checks the batch and the heads.
inline hostattn::InputView broadcast_mask(const Tensor& mask, std::int64_t queries) {
  if (mask.shape.empty() || mask.shape.size() > 4) mask.refuse_shape("it must have 1 to 4 dimensions");
  hostattn::Extents extents{1, 1, 1, 1};
  std::copy_backward(mask.shape.begin(), mask.shape.end(), extents.end());
  if (extents[2] != 1 && extents[2] != queries) mask.refuse_shape("there are " + std::to_string(queries) + " queries");
  return mask.view(extents);
}

/// Checks a tensor that says how many of the keys each sequence has.
template <class Length>
std::vector<std::int32_t> key_lengths(const Tensor& tensor, const hostattn::InputView& keys) {
  const std::int64_t batch = keys.shape[hostattn::kBatchAxis];
  const std::int64_t capacity = keys.shape[hostattn::kTokenAxis];
  if (tensor.shape != Shape{batch}) tensor.refuse_shape("as lengths, it must be " + text_of(Shape{batch}));
  std::vector<std::int32_t> lengths;
  for (std::int64_t sequence = 0; sequence < batch; ++sequence) {
    const std::int64_t length = static_cast<const Length*>(tensor.data)[sequence];
    if (length < 0 || length > capacity) {
      refuse(tensor.name + " holds " + std::to_string(length) + "; there are " + std::to_string(capacity) + " keys");
    }
    lengths.push_back(static_cast<std::int32_t>(length));
  }
  return lengths;
}

/// One call's worth of a node. The output has as many dimensions as the query tensor.
struct Operands {
  hostattn::InputView q;
  hostattn::InputView k;
  hostattn::InputView v;
  std::vector<std::int32_t> kv_lens{};  ///< If empty, each sequence has every key.
  std::optional<OffsetWindow> window{};
  std::optional<hostattn::mask::Boolean> boolean{};
  std::optional<hostattn::mask::Additive> additive{};
  hostattn::mask::Softcap softcap{};

  void attend(Run& run, std::size_t dimensions, hostattn::Options options) const {
    const auto [batch, heads, queries, size] = q.shape;
    const std::int64_t channels = v.shape[hostattn::kChannelAxis];
    const Shape shape =
        dimensions == 4 ? Shape{batch, heads, queries, channels} : Shape{batch, queries, heads * channels};
    options.kv_lens = kv_lens;
    run.attention(hostattn::Call{q, k, v, run.output(0, "output", shape).by_heads(heads),
                                 hostattn::mask::compose(window, boolean, additive, softcap), options});
  }
};

}  // namespace hostattn_ort
