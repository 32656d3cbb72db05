// The SelfAttention operator at Llama-3-8B's head shapes: a PA_ENCODER batch of unequal lengths, then a prefill and
// decode steps over a layered NZ cache, then a refusal. Each phase is checked against a float64 reference.
#include <hostattn/hostattn.hpp>
#include <support/reference.hpp>

#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace ha = hostattn;

namespace {

constexpr std::int32_t kHeads = 32;
constexpr std::int32_t kKvHeads = 8;
constexpr std::int64_t kHeadSize = 128;
constexpr std::int64_t kBatch = 2;
constexpr std::int64_t kLayers = 4;
constexpr std::int32_t kPrompt = 512;
constexpr std::int32_t kSteps = 32;
constexpr std::int64_t kCapacity = kPrompt + kSteps;

using Lengths = std::array<std::int32_t, kBatch>;
constexpr Lengths kPromptLengths{kPrompt, 300};

void must(const ha::Status& status) {
  if (status.ok()) return;
  std::printf("%s\n", status.message());
  std::exit(EXIT_FAILURE);
}

// A [batch, heads, tokens, head size] array of random numbers.
class Activations {
 public:
  Activations(std::int64_t heads, std::int64_t tokens)
      : heads_(heads), tokens_(tokens), data_(static_cast<std::size_t>(kBatch * heads * tokens * kHeadSize)) {
    static std::minstd_rand random;
    std::normal_distribution<float> normal;
    for (ha::bf16& value : data_) value = ha::bf16(normal(random));
  }

  ha::Tensor tensor() { return {data_.data(), {kBatch, heads_, tokens_, kHeadSize}}; }
  ha::TensorView<ha::bf16> view() { return ha::bnsd(data_.data(), {kBatch, heads_, tokens_, kHeadSize}); }

  // The first tokens of a sequence's last head, for the reference.
  ha::test::Dense last_head(std::size_t sequence, std::int64_t tokens) const {
    const ha::bf16* value =
        data_.data() + ((static_cast<std::int64_t>(sequence) + 1) * heads_ - 1) * tokens_ * kHeadSize;
    ha::test::Dense dense(1, tokens, kHeadSize);
    for (double& copy : dense.values) copy = static_cast<float>(*value++);
    return dense;
  }

 private:
  std::int64_t heads_;
  std::int64_t tokens_;
  std::vector<ha::bf16> data_;
};

// The tokens that one call brings, and its output.
struct Step {
  explicit Step(std::int64_t tokens) : q(kHeads, tokens), k(kKvHeads, tokens), v(kKvHeads, tokens), out(q) {}

  Activations q, k, v, out;
  Lengths q_lens = kPromptLengths;
  Lengths kv_lens = kPromptLengths;
};

// Adds up the time, the work and the error of one phase's calls.
class Meter {
 public:
  Meter(const char* name, bool causal) : name_(name) { rules_.causal = causal; }

  template <class Call>
  void time(const Step& step, Call call) {
    const auto start = std::chrono::steady_clock::now();
    must(call());
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    for (std::size_t b = 0; b < kBatch; ++b) {
      const double queries = step.q_lens[b];
      const double hidden = rules_.causal ? queries * (queries - 1) / 2 : 0;
      flops_ += 4 * (queries * step.kv_lens[b] - hidden) * kHeads * kHeadSize;
    }
  }

  // `k` and `v` hold every token so far.
  void check(const Step& step, const Activations& k, const Activations& v) {
    for (std::size_t b = 0; b < kBatch; ++b) {
      const auto found = step.out.last_head(b, step.q_lens[b]);
      const auto right =
          ha::test::reference_attention(step.q.last_head(b, step.q_lens[b]), k.last_head(b, step.kv_lens[b]),
                                        v.last_head(b, step.kv_lens[b]), rules_);
      for (std::size_t i = 0; i < found.values.size(); ++i) error_.add(found.values[i], right.out.values[i]);
    }
  }

  [[nodiscard]] bool report() const {
    std::printf("%-28s %8.1f %9.1f %9.1e\n", name_, 1e3 * seconds_, flops_ / seconds_ / 1e9, error_.value());
    return error_.value() <= ha::test::kBf16Bound;
  }

 private:
  const char* name_;
  ha::test::Rules rules_;
  ha::test::RelativeError error_;
  double seconds_ = 0;
  double flops_ = 0;
};

ha::SelfAttentionParam llama_param() {
  ha::SelfAttentionParam param;
  param.headNum = kHeads;
  param.kvHeadNum = kKvHeads;
  param.qkScale = 1 / std::sqrt(float{kHeadSize});
  param.inputLayout = ha::InputLayout::TYPE_BNSD;
  return param;
}

bool encode(Step& prompt, ha::ThreadPool& pool) {
  ha::SelfAttentionParam param = llama_param();
  param.calcType = ha::CalcType::PA_ENCODER;
  ha::SelfAttentionInputs in;
  in.query = prompt.q.tensor();
  in.cacheK = prompt.k.tensor();
  in.cacheV = prompt.v.tensor();
  in.seqLen = ha::Tensor(prompt.q_lens.data(), {kBatch});

  Meter meter("PA_ENCODER", false);
  meter.time(prompt, [&] { return ha::SelfAttention(param).run(in, prompt.out.tensor(), pool); });
  meter.check(prompt, prompt.k, prompt.v);
  return meter.report();
}

// Keys or values in NZ, as the operator takes them whole and append_kv takes one layer.
class LayeredCache {
 public:
  ha::Tensor tensor() {
    return {data_.data(), {kLayers, kBatch * kKvHeads, kHeadSize / 16, kCapacity, 16}, ha::Format::NZ};
  }
  ha::MutableCache layer(std::int64_t index) {
    return ha::nz(data_.data() + index * kLayerSize, {kBatch, kKvHeads, kCapacity, kHeadSize});
  }

 private:
  static constexpr std::int64_t kLayerSize = kBatch * kKvHeads * kCapacity * kHeadSize;
  std::vector<ha::bf16> data_ = std::vector<ha::bf16>(kLayers * kLayerSize);
};

// The attention of a decoder. A real model would bring other tokens to each layer.
class Decoder {
 public:
  Decoder() {
    param_.kvcacheCfg = ha::KvCacheCfg::K_BYPASS_V_BYPASS;
    param_.maskType = ha::MaskType::MASK_TYPE_NORM_COMPRESS;
  }

  ha::Status attend(Step& step, std::int64_t layer, ha::ThreadPool& pool) {
    ha::SelfAttentionInputs in;
    in.query = step.q.tensor();
    in.cacheK = keys_.tensor();
    in.cacheV = values_.tensor();
    in.seqLen = ha::Tensor(step.q_lens.data(), {kBatch});
    in.tokenOffset = ha::Tensor(step.kv_lens.data(), {kBatch});
    in.layerId = layer;
    return ha::SelfAttention(param_).run(in, step.out.tensor(), pool);
  }

  void forward(Step& step, ha::ThreadPool& pool, Meter& meter) {
    const ha::AppendLengths lengths{step.q_lens, step.kv_lens};
    must(ha::append_kv(step.k.view(), step.v.view(), plain_keys_.view(), plain_values_.view(), lengths));
    for (std::int64_t layer = 0; layer < kLayers; ++layer) {
      must(ha::append_kv(step.k.view(), step.v.view(), keys_.layer(layer), values_.layer(layer), lengths));
      meter.time(step, [&] { return attend(step, layer, pool); });
    }
    meter.check(step, plain_keys_, plain_values_);
  }

 private:
  ha::SelfAttentionParam param_ = llama_param();
  LayeredCache keys_, values_;
  Activations plain_keys_{kKvHeads, kCapacity}, plain_values_{kKvHeads, kCapacity};  // only for the reference
};

}  // namespace

int main() {
  ha::ThreadPool pool;
  std::printf("SelfAttention on %s, %d threads: bf16, %d heads over %d, head size %d, prompts of %d and %d tokens\n\n",
              ha::isa_name(), pool.concurrency(), kHeads, kKvHeads, int{kHeadSize}, kPromptLengths[0],
              kPromptLengths[1]);
  std::printf("%-28s %8s %9s %9s\n", "", "ms", "GFLOP/s", "error");
  Step prompt(kPrompt);
  bool right = encode(prompt, pool);

  Decoder decoder;
  Meter prefill("prefill, 4 NZ layers", true);
  decoder.forward(prompt, pool, prefill);
  right = prefill.report() && right;

  Meter decode("32 decode steps, 4 NZ layers", true);
  for (std::int32_t count = 1; count <= kSteps; ++count) {
    Step step(1);
    step.q_lens.fill(1);
    for (std::int32_t& length : step.kv_lens) length += count;
    decoder.forward(step, pool, decode);
  }
  right = decode.report() && right;
  std::printf("\nThe error is relative L2 against float64, on each sequence's last head. Its bound is %.0e.\n",
              ha::test::kBf16Bound);

  prompt.kv_lens[0] = kCapacity + 1;
  const ha::Status refusal = decoder.attend(prompt, 0, pool);
  std::printf("One token too many is refused: %s\n", refusal.message());
  return right && !refusal.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
