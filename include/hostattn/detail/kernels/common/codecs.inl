// The files that read and write the element types, each after the ones it uses. They end by defining kRowFunctions.

// clang-format off
#include <hostattn/detail/kernels/common/row_io.inl>
// clang-format on
