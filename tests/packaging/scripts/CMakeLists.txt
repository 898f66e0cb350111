# Each test_NAME function of a *_test.sh file is a CTest test, on the programs of this build.
file(GLOB scripts CONFIGURE_DEPENDS *_test.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM suite)
  file(STRINGS ${script} functions REGEX "^test_[a-z0-9_]+\\(\\) {$")
  list(TRANSFORM functions REPLACE "^test_([a-z0-9_]+).*" "\\1")
  foreach(name IN LISTS functions)
    add_test(NAME ${suite}.${name} COMMAND ${script} ${name})
    set_tests_properties(${suite}.${name} PROPERTIES LABELS e2e TIMEOUT 300
                         ENVIRONMENT BULKHEAD_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  endforeach()
endforeach()
