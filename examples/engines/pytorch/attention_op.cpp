// torch.ops.hostattn.attention: scaled_dot_product_attention for inference, on ATen's threads. Tensors are read in
// place through DLPack, whatever their strides, and grouped heads are not repeated.
#include <ATen/DLConvertor.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <hostattn/adapters/dlpack.hpp>
#include <hostattn/hostattn.hpp>

#include <cstdint>
#include <optional>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "Compile with -fopenmp: without it, at::parallel_for silently runs on one thread"
#endif

namespace {

namespace mask = hostattn::mask;

template <class T>
T checked(const hostattn::Result<T>& result) {
  TORCH_CHECK_VALUE(result.status.ok(), "hostattn: ", result.status.message());
  return result.value;
}

hostattn::InputView input(const char* name, const at::Tensor& tensor) {
  DLTensor exported{};
  at::toDLPackNonOwning(tensor, &exported, /*read_only=*/true);
  return checked(hostattn::dlpack::input(name, exported));
}

hostattn::OutputView output(const char* name, const at::Tensor& tensor) {
  DLTensor exported{};
  at::toDLPackNonOwning(tensor, &exported);
  return checked(hostattn::dlpack::output(name, exported));
}

void run_on_aten(int count, hostattn::Work work) {
  at::parallel_for(0, count, /*grain_size=*/1, [work](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) work(static_cast<int>(index));
  });
}

at::Tensor attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const std::optional<at::Tensor>& attn_mask, bool is_causal, std::optional<double> scale,
                     double softcap) {
  const hostattn::InputView queries = input("q", q);
  const hostattn::InputView keys = input("k", k);
  const hostattn::InputView values = input("v", v);
  // Tokens lie before heads in memory, as the projection that follows wants them.
  at::Tensor out = at::empty({q.size(0), q.size(2), q.size(1), v.size(3)}, q.options()).transpose(1, 2);

  std::optional<mask::Causal> causal;
  std::optional<mask::Boolean> boolean;
  std::optional<mask::Additive> additive;
  if (is_causal) causal = mask::Causal{};
  if (attn_mask && attn_mask->is_floating_point()) additive = mask::Additive{input("attn_mask", *attn_mask)};
  if (attn_mask && !attn_mask->is_floating_point()) boolean = mask::Boolean{input("attn_mask", *attn_mask)};
  const auto policy = mask::compose(causal, boolean, additive, mask::Softcap{static_cast<float>(softcap)});

  const hostattn::ParallelFor threads(at::get_num_threads(), &run_on_aten);
  hostattn::Options options;
  options.executor = threads;
  options.alignment = hostattn::Alignment::top_left;  // What is_causal means in PyTorch.
  if (scale) options.scale = static_cast<float>(*scale);

  const hostattn::Status status = hostattn::attention(queries, keys, values, output("out", out), policy, options);
  TORCH_CHECK_VALUE(status.ok(), "hostattn: ", status.message());
  return out;
}

}  // namespace

TORCH_LIBRARY(hostattn, library) {
  library.set_python_module("hostattn_torch");  // It has the fake kernel.
  library.def(
      "attention(Tensor q, Tensor k, Tensor v, Tensor? attn_mask=None, bool is_causal=False, float? scale=None, "
      "float softcap=0.0) -> Tensor");
}

TORCH_LIBRARY_IMPL(hostattn, CPU, library) { library.impl("attention", &attention); }

// A backward pass raises an error, where the default would leave the gradients out.
TORCH_LIBRARY_IMPL(hostattn, Autograd, library) {
  library.impl("attention", torch::autograd::autogradNotImplementedFallback());
}
