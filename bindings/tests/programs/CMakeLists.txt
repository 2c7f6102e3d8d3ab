cmake_minimum_required(VERSION 3.16)
project(uses_nearwire C)

find_package(nearwire 0.1 REQUIRED)
find_package(Threads REQUIRED)
find_program(MPI_C_COMPILER nearwire-mpicc REQUIRED)
find_package(MPI REQUIRED)

function(program name source library)
  add_executable(${name} ${source})
  target_link_libraries(${name} ${library} Threads::Threads m)
endfunction()

program(shared c_api.c nearwire::nearwire)
program(static c_api.c nearwire::static)
program(own_mpi mpi_communicators.c nearwire::mpi)
program(found_mpi mpi_communicators.c MPI::MPI_C)
