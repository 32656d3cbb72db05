# The test suites, and the support code that they share with the fuzzers.

# It uses neither GoogleTest nor the kernels. Include its headers as <support/name.hpp>.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(hostattn_test_support STATIC ${support})
target_include_directories(hostattn_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_features(hostattn_test_support PUBLIC cxx_std_17)
target_link_libraries(hostattn_test_support PRIVATE Eigen3::Eigen hostattn_warnings)

# The tests' own code is not optimised: the time goes in compiling it.
set(HOSTATTN_TEST_OPTIMISATION $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)

# hostattn_add_test(name SOURCES file... [LIBRARIES target...] [SHARDS count])
# One GoogleTest program, run as one CTest test, or as several that divide its cases and can run side by side.
function(hostattn_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SHARDS" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE ${HOSTATTN_TEST_OPTIMISATION})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} hostattn::kernels hostattn_test_support hostattn_warnings
                                        GTest::gtest_main)
  if(NOT arg_SHARDS)
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
    return()
  endif()
  math(EXPR last "${arg_SHARDS} - 1")
  foreach(shard RANGE ${last})
    add_test(NAME ${name}.${shard} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${name}.${shard} PROPERTIES
                         ENVIRONMENT "GTEST_TOTAL_SHARDS=${arg_SHARDS};GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

foreach(suite core operator c adapters)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/CMakeLists.txt)
    add_subdirectory(${suite})
  endif()
endforeach()
