# Defines nearwire::nearwire, nearwire::static and nearwire::mpi, and nearwire_FORTRAN_SOURCE.
get_filename_component(_nearwire "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(nearwire_FORTRAN_SOURCE "${_nearwire}/include/nearwire.f90")

if(NOT TARGET nearwire::nearwire)
  add_library(nearwire::nearwire SHARED IMPORTED)
  set_target_properties(nearwire::nearwire PROPERTIES
    IMPORTED_LOCATION "${_nearwire}/lib/libnearwire.so.0"
    IMPORTED_SONAME libnearwire.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_nearwire}/include")

  add_library(nearwire::static STATIC IMPORTED)
  set_target_properties(nearwire::static PROPERTIES
    IMPORTED_LOCATION "${_nearwire}/lib/libnearwire.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_nearwire}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")

  add_library(nearwire::mpi SHARED IMPORTED)
  set_target_properties(nearwire::mpi PROPERTIES
    IMPORTED_LOCATION "${_nearwire}/lib/nearwire-mpi/libmpi_abi.so.1"
    IMPORTED_SONAME libmpi_abi.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_nearwire}/include/nearwire-mpi")
endif()
unset(_nearwire)
