# The test suites, and the support code that they share with the fuzzers.

# It uses neither GoogleTest nor the kernels. Include its headers as <support/name.hpp>.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(hostattn_test_support STATIC ${support})
target_include_directories(hostattn_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_features(hostattn_test_support PUBLIC cxx_std_17)
target_link_libraries(hostattn_test_support PRIVATE Eigen3::Eigen hostattn_warnings)

# The tests' own code is not optimised: the time goes in compiling it.
set(HOSTATTN_TEST_OPTIMISATION $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)

# hostattn_add_test(name SOURCES file... [LIBRARIES target...])
# One GoogleTest program, run as one CTest test.
function(hostattn_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE ${HOSTATTN_TEST_OPTIMISATION})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} hostattn::kernels hostattn_test_support hostattn_warnings
                                        GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

foreach(suite core operator c adapters)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/CMakeLists.txt)
    add_subdirectory(${suite})
  endif()
endforeach()
