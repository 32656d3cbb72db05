# The libFuzzer targets. They need clang and flags of their own, so run.sh builds them as a separate project.
cmake_minimum_required(VERSION 3.21)
project(hostattn_fuzz LANGUAGES CXX)
find_package(Eigen3 REQUIRED NO_MODULE)

set(CMAKE_CXX_STANDARD 17)
set(root ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root}/include ${root}/tests)
add_compile_definitions(HOSTATTN_SEPARATE_COMPILATION)
add_compile_options(-O1 -gline-tables-only)

# Instrumented kernels are slow to compile, so leave out the ones that this processor cannot run.
file(READ /proc/cpuinfo cpu)
if(NOT cpu MATCHES avx512f)
  add_compile_definitions(HOSTATTN_NO_AVX512)
elseif(NOT cpu MATCHES avx512_bf16)
  add_compile_definitions(HOSTATTN_NO_AVX512_BF16)
endif()
add_compile_definitions(HOSTATTN_NO_AMX) # The fuzzers never ask for the permission.

# The oracles are not instrumented: the time and the coverage should go to the library.
add_library(oracles STATIC ../support/buffer.cpp ../support/codecs.cpp ../support/reference.cpp ../support/tensor.cpp
                           ../c/c_case.cpp)
target_link_libraries(oracles PRIVATE Eigen3::Eigen)

add_library(kernels STATIC ${root}/include/hostattn/compiled/kernels.cpp)
target_compile_options(kernels PUBLIC -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                                      -fno-sanitize-coverage=trace-cmp)
target_link_options(kernels PUBLIC -fsanitize=address,undefined,fuzzer)

add_executable(fuzz_operator fuzz_operator.cpp ../operator/operator_case.cpp ../operator/through_cpp.cpp)
target_link_libraries(fuzz_operator PRIVATE kernels oracles)

add_library(c_api STATIC ${root}/include/hostattn/compiled/c_api.cpp)
target_link_libraries(c_api PUBLIC kernels)
foreach(name c_api caches)
  add_executable(fuzz_${name} fuzz_${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE oracles c_api)
endforeach()
