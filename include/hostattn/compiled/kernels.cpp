// The one translation unit that holds the kernels, and the operator's validator, when every other is built with
// -DHOSTATTN_SEPARATE_COMPILATION.
#include <hostattn/detail/backends.hpp>
#include <hostattn/self_attention/steps.hpp>

namespace hostattn::detail {

const Backend* separately_compiled_backend(Isa isa) { return compiled_backend(isa); }

namespace op::separately_compiled {

Result<std::size_t> setup(const Arguments& arguments, const Executor& executor) {
  return op::setup({arguments.param, arguments.in, arguments.output}, executor);
}

Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor) {
  return op::execute({arguments.param, arguments.in, arguments.output}, workspace, executor);
}

Status run(const Arguments& arguments, const Executor& executor) {
  return op::run({arguments.param, arguments.in, arguments.output}, executor);
}

}  // namespace op::separately_compiled
}  // namespace hostattn::detail
