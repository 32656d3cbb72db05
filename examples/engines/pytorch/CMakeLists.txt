# TORCH_ROOT holds PyTorch's include/ and lib/: a conda environment, or site-packages/torch.
find_path(TORCH_INCLUDE_DIR torch/library.h HINTS ${TORCH_ROOT}/include REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu HINTS ${TORCH_ROOT}/lib REQUIRED)
find_library(TORCH_C10_LIBRARY c10 HINTS ${TORCH_ROOT}/lib REQUIRED)

add_library(hostattn_torch MODULE attention_op.cpp)
target_compile_features(hostattn_torch PRIVATE cxx_std_20)
target_include_directories(hostattn_torch SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
target_link_libraries(hostattn_torch PRIVATE hostattn::kernels ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})
# For at::parallel_for. The runtime comes with libtorch; linking another could start a second set of threads.
target_compile_options(hostattn_torch PRIVATE -fopenmp)
