set(MPI_CXX_SKIP_MPICXX ON) # The example uses MPI's C interface.
find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(hostattn_mpi sharded_cache.cpp)
target_link_libraries(hostattn_mpi PRIVATE hostattn::kernels MPI::MPI_CXX)
