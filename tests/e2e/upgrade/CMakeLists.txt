# What the upgrade tests install over a running member, in tests/next/: a second build of each
# program, which differs in its version alone, and an impostor that fails in a chosen way.

add_library(next_version OBJECT version.cc)
target_link_libraries(next_version PRIVATE base)
target_include_directories(next_version PRIVATE ${PROJECT_SOURCE_DIR})

bulkhead_program(impostor SOURCES impostor.cc DEPS supervisor applier wal raft)
set(programs impostor)

foreach(name bulkhead bulkhead-raft bulkhead-wal bulkhead-apply bulkhead-api)
  get_target_property(folder ${name} SOURCE_DIR)
  get_target_property(libraries ${name} LINK_LIBRARIES)
  bulkhead_program(next-${name} SOURCES ${folder}/main.cc DEPS next_version ${libraries})
  set_target_properties(next-${name} PROPERTIES OUTPUT_NAME ${name})
  list(APPEND programs next-${name})
endforeach()

foreach(program IN LISTS programs)
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/next)
endforeach()
add_custom_target(next_build)
add_dependencies(next_build ${programs})
