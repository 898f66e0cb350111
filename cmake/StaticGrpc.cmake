# StaticGrpc, as a program's first dependency, links gRPC, Protocol Buffers, Abseil and the C++
# runtime into the program. Loading their 60 shared libraries takes longer than all the rest of a
# bulkheadctl command. OpenSSL, c-ares and the C library stay shared.
#
# It needs mold, which takes a symbol from the first library that has it, wherever the reference is.
# The shared libraries that follow are then unused, and --as-needed drops them.
add_library(StaticGrpc INTERFACE)

if(MOLD AND NOT BULKHEAD_SHARED_GRPC AND NOT BULKHEAD_SANITIZE)
  foreach(name grpc++ grpc gpr upb address_sorting re2 protobuf absl_base)
    unset(archive)
    find_library(archive lib${name}.a REQUIRED NO_CACHE)
    target_link_libraries(StaticGrpc INTERFACE ${archive})
  endforeach()
  cmake_path(GET archive PARENT_PATH folder)
  file(GLOB abseil ${folder}/libabsl_*.a)
  target_link_libraries(StaticGrpc INTERFACE ${abseil} PkgConfig::Cares ZLIB::ZLIB)
  target_link_options(StaticGrpc INTERFACE -static-libstdc++ -static-libgcc LINKER:--gc-sections)

  foreach(package libgrpc-dev libprotobuf-dev libabsl-dev libre2-dev)
    install(FILES /usr/share/doc/${package}/copyright RENAME ${package}.copyright
            DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party OPTIONAL)
  endforeach()
endif()
