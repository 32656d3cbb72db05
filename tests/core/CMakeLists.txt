# The core C++ interface.

# Building and judging scenarios is most of the tests' running time, so this much is optimised.
add_library(hostattn_core_harness STATIC harness/back_end.cpp harness/scenario.cpp harness/store.cpp harness/trial.cpp)
target_compile_options(hostattn_core_harness PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O1>)
target_link_libraries(hostattn_core_harness PUBLIC hostattn::kernels hostattn_test_support GTest::gtest
                                            PRIVATE hostattn_warnings)

# Whatever depends on the back end. tests/cross.sh runs it on emulated processors.
hostattn_add_test(hostattn_kernel_tests
  SOURCES append_test.cpp isa_test.cpp known_faults_test.cpp merge_test.cpp policies_test.cpp property_test.cpp
          same_bits_test.cpp shapes_test.cpp special_cases_test.cpp
  LIBRARIES hostattn_core_harness)

hostattn_add_test(hostattn_call_tests
  SOURCES float16_test.cpp plan_test.cpp refusals_test.cpp threads_test.cpp workspace_buffer_test.cpp
  LIBRARIES hostattn_core_harness Eigen3::Eigen)

# It stands in for glibc's malloc, which a sanitizer has already done.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ cstdlib HOSTATTN_HAS_GLIBC)
if(HOSTATTN_HAS_GLIBC AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  hostattn_add_test(hostattn_resource_tests SOURCES resources_test.cpp LIBRARIES hostattn_core_harness ${CMAKE_DL_LIBS})
endif()
