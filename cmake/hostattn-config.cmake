# find_package(hostattn) gives hostattn::hostattn (headers only), hostattn::kernels (compiled once) and hostattn::c.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/hostattn-targets.cmake")
