// oneDNN Graph's attention pattern (MatMul, Multiply, an optional Add, SoftMax, MatMul) behind a C interface.
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace dg = dnnl::graph;
using Type = dg::logical_tensor::data_type;

struct Shape {
  std::int64_t batch, heads, kv_heads, queries, keys, head_size, mask_batch, mask_rows, is_bf16;
};

struct Sdpa {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dg::compiled_partition kernel;
  std::vector<dg::tensor> inputs;
  std::vector<dg::tensor> outputs;
  float scale = 0;
};

extern "C" int has_bf16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

// `mask` may be null. Returns null if oneDNN cannot fuse the pattern.
extern "C" Sdpa* sdpa_new(const Shape* shape, void* q, void* k, void* v, void* mask, void* out) try {
  auto sdpa = std::make_unique<Sdpa>();
  sdpa->scale = 1 / std::sqrt(static_cast<float>(shape->head_size));
  const Type element = shape->is_bf16 ? Type::bf16 : Type::f32;
  const std::int64_t group = shape->heads / shape->kv_heads;
  std::size_t id = 0;
  const auto tensor = [&](Type type, dg::logical_tensor::dims extents) {
    if (group == 1 && extents.size() == 5) extents.erase(extents.begin() + 2);
    return dg::logical_tensor(id++, type, extents, dg::logical_tensor::layout_type::strided);
  };
  const auto rows = [&](Type type, std::int64_t columns) {
    return tensor(type, {shape->batch, shape->kv_heads, group, shape->queries, columns});
  };
  std::vector<dg::logical_tensor> inputs;
  const auto input = [&](const dg::logical_tensor& described, void* data) {
    sdpa->inputs.emplace_back(described, sdpa->engine, data);
    return inputs.emplace_back(described);
  };
  const auto cache = [&](void* data) {
    return input(tensor(element, {shape->batch, shape->kv_heads, 1, shape->keys, shape->head_size}), data);
  };

  dg::graph graph(dnnl::engine::kind::cpu);
  dg::logical_tensor value = input(rows(element, shape->head_size), q);
  const auto apply = [&](dg::op::kind kind, std::vector<dg::logical_tensor> operands, dg::logical_tensor result) {
    operands.insert(operands.begin(), value);
    value = result;
    return dg::op(id++, kind, operands, {result});
  };
  const auto scores = [&] { return rows(Type::f32, shape->keys); };
  graph.add_op(apply(dg::op::kind::MatMul, {cache(k)}, scores()).set_attr<bool>(dg::op::attr::transpose_b, true));
  graph.add_op(apply(dg::op::kind::Multiply, {input(tensor(Type::f32, {1}), &sdpa->scale)}, scores()));
  if (mask != nullptr) {
    const dg::logical_tensor entries = tensor(element, {shape->mask_batch, 1, 1, shape->mask_rows, shape->keys});
    graph.add_op(apply(dg::op::kind::Add, {input(entries, mask)}, scores()));
  }
  graph.add_op(
      apply(dg::op::kind::SoftMax, {}, rows(element, shape->keys)).set_attr<std::int64_t>(dg::op::attr::axis, -1));
  graph.add_op(apply(dg::op::kind::MatMul, {cache(v)}, rows(element, shape->head_size)));
  graph.finalize();

  const std::vector<dg::partition> partitions = graph.get_partitions();
  if (partitions.size() != 1) throw std::runtime_error("not fused into one partition");
  sdpa->kernel = partitions[0].compile(inputs, {value}, sdpa->engine);
  sdpa->outputs.emplace_back(value, sdpa->engine, out);
  return sdpa.release();
} catch (const std::exception& error) {
  std::fprintf(stderr, "onednn: %s\n", error.what());
  return nullptr;
}

extern "C" void sdpa_run(Sdpa* sdpa) {
  sdpa->kernel.execute(sdpa->stream, sdpa->inputs, sdpa->outputs);
  sdpa->stream.wait();
}

extern "C" void sdpa_free(Sdpa* sdpa) { delete sdpa; }
