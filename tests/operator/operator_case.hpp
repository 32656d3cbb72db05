// One use of the operator that owns its memory, and an oracle for it. The oracle takes its addresses from the manual's
// formulas and shares no code with the operator. The tests and the fuzzer both use it.
#pragma once

#include <operator/front_end.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace hostattn::test {

using Dimensions = std::vector<std::int64_t>;

/// A dense array. One without dimensions is absent.
struct Array {
  Dimensions dims;
  TensorType type = TensorType::f16;
  Format format = Format::ND;
  std::vector<unsigned char> bytes;

  /// Fits the memory to `dims` and `type`, with values from -2 to 2. An absurd shape gets none.
  void allocate(std::uint32_t seed);

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] double get(std::int64_t index) const;
  void set(std::int64_t index, double value);
  [[nodiscard]] Tensor tensor();
};

enum class Tokens { padded, packed, packed_flat };
enum class Listing { none, full_rank, without_batch_axis };
enum class MaskShape { shared, per_sequence, per_head, one_row };

/// What to build a valid case from. A field that the mode has no use for is not read.
struct OperatorScenario {
  SelfAttentionParam param;
  TensorType type = TensorType::bf16;
  std::int64_t head_size = 32;
  std::vector<std::int32_t> q_lens{5, 0, 19};
  std::vector<std::int32_t> kv_lens{37, 4, 19};
  Tokens tokens = Tokens::padded;
  Format cache_format = Format::ND;
  Listing listing = Listing::none;
  std::int64_t layers = 3;
  std::int64_t layer = 1;
  MaskShape mask_shape = MaskShape::shared;
  Format mask_format = Format::ND;
  bool two_length_rows = true;
  TensorType length_type = TensorType::int32;
  bool refreshes = false;  ///< Under kv-bypass: the case has a key and a value, for the refresh step.
};

/// Six query heads over two, in each of the five modes.
OperatorScenario bnsd_bypass();
OperatorScenario bnsd_encoder();
OperatorScenario bsnd_write();
OperatorScenario bsnd_bypass();
OperatorScenario bsnd_encoder();

struct Outcome {
  Status status;
  bool output_untouched;
  bool caches_right;      ///< Unchanged but for the new tokens of a call that succeeded.
  double relative_error;  ///< This and the next are of the whole output, after a success.
  double largest_error;
};

struct OperatorCase {
  using Runner = std::function<Status(const Operator&, SelfAttentionInputs&, const Tensor& output)>;

  explicit OperatorCase(const OperatorScenario& scenario);

  /// Puts NaN in every cache row that the call has no business reading.
  void poison_unused_cache_rows();

  [[nodiscard]] SelfAttentionInputs inputs();

  /// Calls `runner`, or else refreshes if the case does and runs, and compares what it did with the oracle.
  Outcome run(const Runner& runner = {});

  SelfAttentionParam param;
  Array query, key, value, mask, seq_len, token_offset, output;
  std::vector<Array> cache_k, cache_v;
  bool refreshes = false;
  bool k_is_list = false;
  bool v_is_list = false;
  std::int64_t layer = 0;
};

}  // namespace hostattn::test
