# What the tests, examples and benchmarks use; the library uses none of it. An installed package is taken first.
include(FetchContent)

# Each is pinned by its commit, since a tag can be moved.
set(HOSTATTN_Eigen3_SOURCE GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git SOURCE_SUBDIR headers-only
                           GIT_TAG 3147391d946bb4b6c68edd901f2add6ac1f31f8c) # 3.4.0
set(HOSTATTN_GTest_SOURCE GIT_REPOSITORY https://github.com/google/googletest.git
                          GIT_TAG f8d7d77c06936315286eb55f8de22cd23c188571) # v1.14.0
set(HOSTATTN_benchmark_SOURCE GIT_REPOSITORY https://github.com/google/benchmark.git
                              GIT_TAG 344117638c8ff7e239044fd0fa7085839fc03021) # v1.8.3

# Provides the targets of each named package: Eigen3, GTest or benchmark.
function(hostattn_require)
  set(INSTALL_GTEST OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # Lets these variables override the packages' options.
  foreach(package IN LISTS ARGN)
    find_package(${package} CONFIG QUIET)
    if(${package}_FOUND)
      continue()
    endif()
    message(STATUS "${package} is not installed; fetching it")
    FetchContent_Declare(${package} ${HOSTATTN_${package}_SOURCE})
    FetchContent_MakeAvailable(${package})
  endforeach()

  # Eigen's own build would add its tests and install rules, so it is skipped above and its one target is made here.
  if(NOT TARGET Eigen3::Eigen AND eigen3_SOURCE_DIR)
    add_library(Eigen3::Eigen INTERFACE IMPORTED)
    target_include_directories(Eigen3::Eigen INTERFACE "${eigen3_SOURCE_DIR}")
  endif()
endfunction()
