# Which folder may include which. CheckLayers.cmake enforces it in each build.

# bulkhead_layers(folder...) lists the current folder's sub-folders, lowest first. Each may include
# only those before it, and the files of the current folder may include all.
function(bulkhead_layers)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(GLOBAL APPEND_STRING PROPERTY BULKHEAD_LAYERS "set(layers_${folder} ${ARGN})\n")
  set_property(DIRECTORY PROPERTY BULKHEAD_LAYERS ${ARGN})
endfunction()

# Call it once every folder has been added.
function(bulkhead_check_layers)
  set(out ${PROJECT_BINARY_DIR}/layers)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake)
  set(tops daemons shared supervisor tools)
  if(BULKHEAD_TESTS)
    list(APPEND tops tests)
  endif()
  foreach(top IN LISTS tops)
    list(APPEND patterns ${top}/*.h ${top}/*.cc)
  endforeach()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  get_property(layers GLOBAL PROPERTY BULKHEAD_LAYERS)
  file(CONFIGURE OUTPUT ${out}/input.cmake CONTENT "${layers}set(sources ${sources})\n")
  add_custom_command(
    OUTPUT ${out}/checked
    COMMAND ${CMAKE_COMMAND} -DINPUT=${out}/input.cmake -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch ${out}/checked
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${script} ${out}/input.cmake ${sources}
    COMMENT "Checking the direction of includes")
  add_custom_target(check_layers ALL DEPENDS ${out}/checked)
endfunction()
