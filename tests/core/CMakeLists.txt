# The core C++ interface.

# Building and judging scenarios is most of the tests' running time, so this much is optimised.
file(GLOB harness CONFIGURE_DEPENDS harness/*.cpp)
add_library(hostattn_core_harness STATIC ${harness})
target_compile_options(hostattn_core_harness PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O1>)
target_link_libraries(hostattn_core_harness PUBLIC hostattn::kernels hostattn_test_support GTest::gtest
                                            PRIVATE hostattn_warnings)

# Whatever depends on the back end. tests/cross.sh runs it on emulated processors.
file(GLOB kernel_tests CONFIGURE_DEPENDS *_test.cpp)
list(FILTER kernel_tests EXCLUDE REGEX resources_test)
hostattn_add_test(hostattn_kernel_tests SOURCES ${kernel_tests} LIBRARIES hostattn_core_harness SHARDS 5)

# What surrounds the kernels: refusals, plans and threads.
file(GLOB call_tests CONFIGURE_DEPENDS calls/*_test.cpp)
hostattn_add_test(hostattn_call_tests SOURCES ${call_tests} LIBRARIES hostattn_core_harness Eigen3::Eigen ${CMAKE_DL_LIBS})

# It stands in for glibc's malloc, which a sanitizer has already done.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ cstdlib HOSTATTN_HAS_GLIBC)
if(HOSTATTN_HAS_GLIBC AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  hostattn_add_test(hostattn_resource_tests SOURCES resources_test.cpp LIBRARIES hostattn_core_harness ${CMAKE_DL_LIBS})
endif()
