// A custom-op library for ONNX Runtime. Its hostattn::Attention stands in for ONNX's Attention, given four-dimensional
// Q, K and V, an optional boolean mask, and the attributes is_causal, scale and softcap.
//
// A session's pool numbers tasks but not threads, which is what Job::run_task is for.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_lite_custom_op.h>

#include <hostattn/hostattn.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

template <>
struct hostattn::ElementType<Ort::Float16_t> : ElementType<f16> {};

namespace {

namespace mask = hostattn::mask;
using Ort::Custom::Tensor;

void check(const hostattn::Status& status) {
  if (!status.ok()) throw Ort::Exception(std::string("hostattn: ") + status.message(), ORT_INVALID_ARGUMENT);
}

template <class T>
T checked(const hostattn::Result<T>& result) {
  check(result.status);
  return result.value;
}

template <class T>
hostattn::TensorView<const T> input(const std::string& name, const Tensor<T>& tensor) {
  const std::vector<std::int64_t>& shape = tensor.Shape();
  if (shape.size() != 4) {
    throw Ort::Exception("hostattn: " + name + " has " + std::to_string(shape.size()) + " dimensions; it must have 4",
                         ORT_INVALID_ARGUMENT);
  }
  return hostattn::bnsd(tensor.Data(), {shape[0], shape[1], shape[2], shape[3]});
}

// ONNX Runtime reports an absent attribute as it does one of the wrong type. Only the text tells them apart.
template <class T>
T attribute(const OrtKernelInfo* info, const char* name, T fallback) {
  try {
    return Ort::ConstKernelInfo(info).GetAttribute<T>(name);
  } catch (const Ort::Exception& error) {
    if (std::string_view(error.what()).find("No attribute") == std::string_view::npos) throw;
    return fallback;
  }
}

// Attributes cannot be listed, so this asks for each of the others that ONNX's operator has.
void refuse_other_attributes(const OrtKernelInfo* info) {
  for (const char* name : {"q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision"}) {
    const auto value = attribute<std::int64_t>(info, name, 0);
    if (value == 0) continue;
    throw Ort::Exception("hostattn: " + std::string(name) + " is " + std::to_string(value) + ", but is not supported",
                         ORT_INVALID_ARGUMENT);
  }
}

void run_task(void* job, std::size_t task) {
  // It fails only for a task that is out of range.
  static_cast<void>(static_cast<const hostattn::Job*>(job)->run_task(static_cast<std::int64_t>(task)));
}

template <class T>
class Attention {
 public:
  Attention(const OrtApi* /*api*/, const OrtKernelInfo* info) : softcap_{attribute(info, "softcap", 0.0F)} {
    refuse_other_attributes(info);
    if (attribute<std::int64_t>(info, "is_causal", 0) != 0) causal_ = mask::Causal{};
    options_.alignment = hostattn::Alignment::top_left;  // What is_causal means in ONNX, without a past.
    options_.scale = attribute(info, "scale", options_.scale);
  }

  // Several threads may run a session at once, so each call has its own plan and workspace.
  void Compute(OrtKernelContext* context, const Tensor<T>& q, const Tensor<T>& k, const Tensor<T>& v,
               std::optional<const Tensor<bool>*> attn_mask, Tensor<T>& y) {
    const auto queries = input("Q", q);
    const auto values = input("V", v);
    const hostattn::Extents shape{queries.shape[0], queries.shape[1], queries.shape[2], values.shape[3]};
    const auto out = hostattn::bnsd(y.Allocate({shape.begin(), shape.end()}), shape);
    std::optional<mask::Boolean> boolean;
    if (attn_mask) boolean = mask::Boolean{input("attn_mask", **attn_mask)};
    hostattn::Call call{queries, input("K", k), values, out, mask::compose(causal_, boolean, softcap_), options_};

    hostattn::WorkspaceBuffer buffer;
    check(buffer.reserve(checked(hostattn::workspace_size(call, workers_))));
    call.options.workspace = buffer.workspace();
    hostattn::Job job = checked(checked(hostattn::Plan::make(call, workers_)).bind(call));
    Ort::KernelContext(context).ParallelFor(&run_task, static_cast<std::size_t>(job.task_count()), 0, &job);
  }

 private:
  // An op cannot ask for the size of the pool. If it is larger than this, threads take turns.
  int workers_ = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  std::optional<mask::Causal> causal_;
  mask::Softcap softcap_;
  hostattn::Options options_;
};

// Sessions borrow the domain and its ops.
struct Domain {
  using Op = std::unique_ptr<Ort::Custom::OrtLiteCustomOp>;

  Op f32{Ort::Custom::CreateLiteCustomOp<Attention<float>>("Attention", "CPUExecutionProvider")};
  Op f16{Ort::Custom::CreateLiteCustomOp<Attention<Ort::Float16_t>>("Attention", "CPUExecutionProvider")};
  Ort::CustomOpDomain ops{"hostattn"};

  Domain() {
    ops.Add(f32.get());
    ops.Add(f16.get());
  }
};

}  // namespace

extern "C" OrtStatus* ORT_API_CALL RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "hostattn: built for a newer ONNX Runtime");
  Ort::InitApi(api);
  try {
    static Domain domain;
    return api->AddCustomOpDomain(options, domain.ops);
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_FAIL, error.what());
  }
}
