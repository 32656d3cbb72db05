# An adapter whose library is absent is left out, with a warning. newest/ runs the same tests on later versions.
hostattn_add_test(adapters_eigen SOURCES eigen_test.cpp LIBRARIES Eigen3::Eigen)

find_package(OpenMP QUIET COMPONENTS CXX)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  message(STATUS "The OpenMP adapter is left out: TSan cannot see the barriers inside libgomp, and reports false races")
elseif(OpenMP_CXX_FOUND)
  hostattn_add_test(adapters_openmp SOURCES openmp_test.cpp LIBRARIES OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so its adapter will not be tested")
endif()

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(DLPACK_INCLUDE_DIR)
  hostattn_add_test(adapters_dlpack SOURCES dlpack_test.cpp)
  target_include_directories(adapters_dlpack SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
else()
  message(WARNING "dlpack/dlpack.h (Debian: libdlpack-dev) was not found, so its adapter will not be tested")
endif()

# Eigen's pool has fences, which g++ warns that TSan cannot follow.
if(TARGET adapters_eigen)
  target_compile_options(adapters_eigen PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
