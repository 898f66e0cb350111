# Not a bulkhead_program, which would be installed.
add_executable(bulkhead-floor main.cc)
target_link_libraries(bulkhead-floor PRIVATE net)
_bulkhead_configure(bulkhead-floor)
