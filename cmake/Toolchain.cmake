# The language, the warnings, and the tools that make builds quick.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Line tables are enough for profiles and stack traces. CHECK stays on whatever NDEBUG says.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")

set(BULKHEAD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
if(BULKHEAD_SANITIZE)
  # Optimising instrumented code takes longer than the tests would save.
  add_compile_options(-fsanitize=${BULKHEAD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O0)
  add_link_options(-fsanitize=${BULKHEAD_SANITIZE})
endif()

# Designated initialisers are how we name arguments, so leaving a field out is deliberate.
set(BULKHEAD_WARNINGS -Wall -Wextra $<$<BOOL:${BULKHEAD_WERROR}>:-Werror>
                      -Wno-missing-field-initializers)
if(BULKHEAD_SANITIZE STREQUAL "thread")
  # TSan cannot follow the fences that order a ring's wake-ups. No data depends on them.
  list(APPEND BULKHEAD_WARNINGS -Wno-tsan)
endif()

# Paths relative to the checkout keep logs short and let checkouts share one ccache.
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

if(BULKHEAD_STATIC)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()
add_link_options(LINKER:--as-needed)
