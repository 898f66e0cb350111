# tools/embed compiles subprocess.cc into the installed library, so it can have no dependencies.
bulkhead_library(subprocess)
