// A ggml custom op that takes the place of ggml_flash_attn_ext, reading f32, f16, bf16 and Q8_0 tensors where they lie.
//
// ggml gives an op's threads an index but no barrier. So the plan is made while the graph is built, and each thread
// binds it for itself and runs its share.
#pragma once

#include <ggml.h>

#include <hostattn/hostattn.hpp>

#include <optional>
#include <string>

/// The attention nodes of one graph. Its layers must have the same shapes, as they share one plan. It must outlive the
/// graph, whose nodes point to it.
class GgmlAttention {
 public:
  /// The tensors of ggml_flash_attn_ext, in its shapes. The mask may be null.
  struct Inputs {
    ggml_tensor* q;
    ggml_tensor* k;
    ggml_tensor* v;
    ggml_tensor* mask;
  };

  GgmlAttention(int threads, float scale, float softcap) : threads_(threads), scale_(scale), softcap_(softcap) {}
  GgmlAttention(const GgmlAttention&) = delete;
  GgmlAttention& operator=(const GgmlAttention&) = delete;

  /// Makes one layer's node, whose tensors need no data yet. On a refusal, fall back to ggml_flash_attn_ext.
  hostattn::Result<ggml_tensor*> node(ggml_context* context, const Inputs& inputs) {
    ggml_tensor* sources[] = {inputs.q, inputs.k, inputs.v, inputs.mask};
    ggml_tensor* out =
        ggml_custom_4d(context, GGML_TYPE_F32, inputs.v->ne[0], inputs.q->ne[2], inputs.q->ne[1], inputs.q->ne[3],
                       sources, inputs.mask != nullptr ? 4 : 3, &compute, threads_, this);
    return {prepare(*out), out};
  }

  /// A custom op cannot fail, so ask here after computing the graph.
  [[nodiscard]] const hostattn::Status& status() const { return status_; }

 private:
  using Mask = hostattn::mask::Both<std::optional<hostattn::mask::Additive>, hostattn::mask::Softcap>;

  static std::optional<hostattn::DType> dtype_of(const ggml_tensor& tensor) {
    switch (tensor.type) {
      case GGML_TYPE_F32: return hostattn::DType::f32;
      case GGML_TYPE_F16: return hostattn::DType::f16;
      case GGML_TYPE_BF16: return hostattn::DType::bf16;
      case GGML_TYPE_Q8_0: return hostattn::DType::q8_0;
      default: return std::nullopt;
    }
  }

  // ggml lists dimensions from the innermost: channels, `tokens` and `heads` in either order, and then the batch.
  static hostattn::OutputView view_of(const ggml_tensor& tensor, int heads = 2, int tokens = 1) {
    const auto stride = [&](int dimension) { return static_cast<std::int64_t>(tensor.nb[dimension]); };
    return {tensor.data,
            *dtype_of(tensor),
            hostattn::Format::ND,
            {tensor.ne[3], tensor.ne[heads], tensor.ne[tokens], tensor.ne[0]},
            {stride(3), stride(heads), stride(tokens), stride(0)},
            /*packed=*/false};
  }

  [[nodiscard]] hostattn::Call<Mask> call_of(const ggml_tensor& out) const {
    Mask mask{std::nullopt, {softcap_}};
    if (out.src[3] != nullptr) mask.first = hostattn::mask::Additive{view_of(*out.src[3])};
    hostattn::Options options;
    options.scale = scale_;
    options.workspace = buffer_.workspace();
    return {view_of(*out.src[0]), view_of(*out.src[1]), view_of(*out.src[2]), view_of(out, 1, 2), mask, options};
  }

  hostattn::Status prepare(const ggml_tensor& out) {
    for (const ggml_tensor* source : out.src) {
      if (source == nullptr || dtype_of(*source)) continue;
      const std::string message = std::string("tensor '") + source->name + "' is " + ggml_type_name(source->type) +
                                  "; it must be f32, f16, bf16 or q8_0";
      return {hostattn::StatusCode::unsupported, message.c_str()};
    }
    if (plan_) return hostattn::supports(call_of(out));

    const hostattn::Result<std::size_t> size = hostattn::workspace_size(call_of(out), threads_);
    HOSTATTN_TRY(size.status);
    HOSTATTN_TRY(buffer_.reserve(size.value));
    const hostattn::Result<hostattn::Plan> plan = hostattn::Plan::make(call_of(out), threads_);
    if (plan.status.ok()) plan_ = plan.value;
    return plan.status;
  }

  static void compute(ggml_tensor* out, int thread, int count, void* self) {
    GgmlAttention& op = *static_cast<GgmlAttention*>(self);
    const hostattn::Call<Mask> call = op.call_of(*out);
    const hostattn::Result<hostattn::Job> job = op.plan_->bind(call);
    const hostattn::Status status = job.status.ok() ? job.value.run_share(thread, count) : job.status;
    if (thread == 0 && !status.ok()) op.status_ = status;  // Every thread gets the same answer.
  }

  int threads_;
  float scale_;
  float softcap_;
  hostattn::WorkspaceBuffer buffer_;
  std::optional<hostattn::Plan> plan_;
  hostattn::Status status_;
};
