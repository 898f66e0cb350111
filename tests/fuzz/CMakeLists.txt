# Each NAME_fuzz.cc is a target, and names its libraries on a line that begins "// Links:". The fuzz
# preset makes a libFuzzer program of each. Any other build runs them all as seeded tests.

bulkhead_library(fuzz_support SOURCES fuzz.cc DEPS base)
bulkhead_library(fuzz_conversation SOURCES conversation.cc DEPS fuzz_support net)

file(GLOB targets CONFIGURE_DEPENDS *_fuzz.cc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${targets})
foreach(source IN LISTS targets)
  file(STRINGS ${source} links REGEX "^// Links: ")
  string(REPLACE "// Links: " "" links "${links}")
  separate_arguments(links)
  list(APPEND all_links ${links})
  if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
    cmake_path(GET source STEM name)
    bulkhead_program(${name} SOURCES ${source} libfuzzer.cc DEPS fuzz_support ${links})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  # Generated code would take longer to instrument than all of ours.
  foreach(generated proto_messages proto_operations proto_services proto_peer)
    target_compile_options(${generated} PRIVATE -O0 -fno-sanitize=fuzzer-no-link,undefined)
  endforeach()
else()
  # Only so that the compiler and the linter see it.
  bulkhead_library(fuzz_driver SOURCES libfuzzer.cc DEPS fuzz_support)
  bulkhead_test(fuzz_test LABEL unit
    SOURCES property_test.cc ${targets} DEPS fuzz_support test_support ${all_links})
endif()
