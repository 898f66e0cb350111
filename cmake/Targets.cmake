# How libraries, programs, tests and .proto files become targets.

# Adds each matching folder that has a CMakeLists.txt.
function(bulkhead_add_folders)
  foreach(pattern IN LISTS ARGN)
    file(GLOB lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern}/CMakeLists.txt)
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH folder)
      add_subdirectory(${folder})
    endforeach()
  endforeach()
endfunction()

function(_bulkhead_configure target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE ${BULKHEAD_WARNINGS})
endfunction()

# Without SOURCES, a target is made of every .cc file but main.cc in its folder and its layers.
macro(_bulkhead_default_sources)
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS *.cc)
    get_property(layers DIRECTORY PROPERTY BULKHEAD_LAYERS)
    foreach(layer IN LISTS layers)
      file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS ${layer}/*.cc)
      list(APPEND arg_SOURCES ${layer_sources})
    endforeach()
    list(FILTER arg_SOURCES EXCLUDE REGEX "/main\\.cc$")
  endif()
endmacro()

# bulkhead_library(name [SOURCES ...] DEPS ...)
function(bulkhead_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  _bulkhead_default_sources()
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
  _bulkhead_configure(${name})
endfunction()

# bulkhead_program(name SOURCES ... DEPS ...) lands in bin/, and is installed unless it is a test's.
function(bulkhead_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_DEPS})
  if(BULKHEAD_STATIC)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:standalone>)
  endif()
  _bulkhead_configure(${name})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(folder MATCHES "^(daemons|supervisor|tools)(/|$)")
    install(TARGETS ${name})
  endif()
endfunction()

# bulkhead_test(name LABEL unit|sim|e2e [TIMEOUT seconds] [SOURCES ...] DEPS ...) lands in tests/.
# Each of its cases is a CTest test.
function(bulkhead_test name)
  cmake_parse_arguments(arg "" "LABEL;TIMEOUT" "SOURCES;DEPS" ${ARGN})
  _bulkhead_default_sources()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  bulkhead_program(${name} SOURCES ${arg_SOURCES} DEPS ${arg_DEPS} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Optimising test bodies costs more to compile than it saves to run. A simulation is the exception.
  if(NOT arg_LABEL STREQUAL "sim")
    target_compile_options(${name} PRIVATE -O0)
  endif()
  if(arg_LABEL STREQUAL "unit")
    add_dependencies(unit_tests ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${arg_LABEL} TIMEOUT ${arg_TIMEOUT})
endfunction()

# bulkhead_proto(name [GRPC] PROTOS ... DEPS ...) compiles the messages of the files or, with GRPC,
# their client stubs. Headers are included as "proto/etcd/kv.pb.h".
function(bulkhead_proto name)
  cmake_parse_arguments(arg "GRPC" "" "PROTOS;DEPS" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  if(arg_GRPC)
    set(suffix grpc.pb)
    set(generator --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    list(APPEND arg_DEPS PkgConfig::Grpc)
  else()
    set(suffix pb)
    set(generator --cpp_out=${out})
  endif()
  foreach(proto IN LISTS arg_PROTOS)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${proto})
    string(REGEX REPLACE "proto$" ${suffix} stem ${out}/${path})
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR} ${generator} ${PROJECT_SOURCE_DIR}/${path}
      DEPENDS ${proto})
    list(APPEND sources ${stem}.cc)
  endforeach()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} SYSTEM PUBLIC ${out})
  target_link_libraries(${name} PUBLIC PkgConfig::Protobuf ${arg_DEPS})
  if(arg_GRPC)
    target_compile_options(${name} PRIVATE -O0)  # Stubs only forward to the library.
  endif()
endfunction()
