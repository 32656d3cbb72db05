// The one translation unit that holds the kernels when every other is built with -DHOSTATTN_SEPARATE_COMPILATION.
#include <hostattn/detail/backends.hpp>

namespace hostattn::detail {

const Backend* separately_compiled_backend(Isa isa) { return compiled_backend(isa); }

}  // namespace hostattn::detail
