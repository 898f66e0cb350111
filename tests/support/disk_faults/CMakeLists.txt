# Never instrumented, so that it can be loaded into any program, ahead of a sanitizer's runtime.
add_library(disk_faults MODULE preload.cc recorder.cc rules.cc)
target_include_directories(disk_faults PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(disk_faults PRIVATE ${BULKHEAD_WARNINGS} -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(disk_faults PRIVATE -fno-sanitize=all)
set_target_properties(disk_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

bulkhead_library(faulty_disk SOURCES faulty_disk.cc power_cut.cc)
target_compile_options(faulty_disk PRIVATE -O0)
set_source_files_properties(faulty_disk.cc PROPERTIES
  COMPILE_DEFINITIONS BULKHEAD_PRELOAD="${PROJECT_BINARY_DIR}/tests/libdisk_faults.so")
add_dependencies(faulty_disk disk_faults)

bulkhead_program(cut_power SOURCES cut_power.cc DEPS faulty_disk)
set_target_properties(cut_power PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
