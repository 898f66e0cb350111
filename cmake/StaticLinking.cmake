# Which libraries go into the programs themselves. Both kinds of static linking need mold, which
# takes a symbol from the first library that has it, wherever the reference is.

# StaticGrpc, as a program's first dependency, links gRPC, Protocol Buffers, Abseil and the C++
# runtime into the program. Loading their 60 shared libraries takes longer than all the rest of a
# bulkheadctl command. The shared libraries that follow are then unused, and --as-needed drops them.
add_library(StaticGrpc INTERFACE)

list(GET Grpc_LINK_LIBRARIES 0 library)
cmake_path(GET library PARENT_PATH folder)
set(archives grpc++ grpc gpr upb address_sorting re2 protobuf absl_base)
list(TRANSFORM archives REPLACE ".+" "${folder}/lib\\0.a")
set(found ON)
foreach(archive IN LISTS archives)
  if(NOT EXISTS ${archive})
    set(found OFF)
  endif()
endforeach()
if(found AND MOLD AND NOT BULKHEAD_SHARED_GRPC AND NOT BULKHEAD_SANITIZE)
  file(GLOB abseil ${folder}/libabsl_*.a)
  target_link_libraries(StaticGrpc INTERFACE ${archives} ${abseil} PkgConfig::Cares ZLIB::ZLIB)
  # Beside -static-pie, these would switch the linker back to the shared C library.
  if(NOT BULKHEAD_STATIC)
    target_link_options(StaticGrpc INTERFACE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
  endif()
elseif(BULKHEAD_STATIC)
  message(FATAL_ERROR "BULKHEAD_STATIC needs mold, no sanitizer, and each of: ${archives}")
endif()

# BULKHEAD_STATIC links everything in, the C library too.
if(BULKHEAD_STATIC)
  string(APPEND CMAKE_EXE_LINKER_FLAGS
         " -static-pie -Wl,--gc-sections,--icf=safe,--build-id,-z,relro,-z,now")
  set(CMAKE_SKIP_RPATH ON)
  target_link_libraries(PkgConfig::Grpc INTERFACE StaticGrpc OpenSSL::SSL)
  # pkg-config would choose Debian's archive over the one that is built for us.
  find_library(ZMQ_LIBRARY zmq REQUIRED)
  set_target_properties(PkgConfig::Zmq PROPERTIES INTERFACE_LINK_LIBRARIES ${ZMQ_LIBRARY})
  # Abseil's own configuration names only its shared libraries.
  get_property(targets DIRECTORY PROPERTY IMPORTED_TARGETS)
  list(FILTER targets INCLUDE REGEX "^absl::")
  foreach(target IN LISTS targets)
    get_target_property(shared ${target} IMPORTED_LOCATION_NONE)
    if(shared)
      string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive ${shared})
      set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_NONE ${archive})
    endif()
  endforeach()
endif()
