# Fails if an #include points the wrong way. Run it with -P in the root of the sources, with INPUT
# naming a file that sets `sources`, and `layers_FOLDER` for each folder that has layers.
#
# - A program includes shared/, proto/ and its own folder. shared/ includes no program.
# - A layer includes only the layers below it.
# - Outside tests/, no modules include each other in a cycle. A module is NAME.h with NAME.cc.

cmake_minimum_required(VERSION 3.25)
include(${INPUT})

# Sets `program`, which is a folder such as daemons/raft or shared, and `layer`, which is the
# sub-folder there that holds the file, or empty.
function(locate file program layer)
  string(REGEX MATCH "^(shared|supervisor|tests|[^/]+/[^/]+)/(([^/]+)/)?" unused ${file})
  set(${program} "${CMAKE_MATCH_1}" PARENT_SCOPE)
  set(${layer} "${CMAKE_MATCH_3}" PARENT_SCOPE)
endfunction()

function(check_direction source header)
  locate(${source} program layer)
  locate(${header} header_program header_layer)
  if(NOT header_program STREQUAL program)
    if(NOT header_program STREQUAL "shared" AND NOT program STREQUAL "tests")
      message(SEND_ERROR "${source} includes ${header}, which belongs to another program")
    endif()
  elseif(DEFINED layers_${program} AND NOT layer STREQUAL "")
    list(FIND layers_${program} "${layer}" rank)
    list(FIND layers_${program} "${header_layer}" header_rank)
    if(rank EQUAL -1)
      message(SEND_ERROR "${source} is in no layer: add ${layer} to ${program}/CMakeLists.txt")
    elseif(header_rank EQUAL -1 OR header_rank GREATER rank)
      message(SEND_ERROR "${source} includes ${header}, which is in no layer below ${layer}: "
                         "see ${program}/CMakeLists.txt")
    endif()
  endif()
endfunction()

# A depth-first search. ARGN is the path to `module`.
function(check_no_cycle module)
  get_property(seen GLOBAL PROPERTY seen_${module})
  list(FIND ARGN ${module} start)
  if(NOT start EQUAL -1)
    list(SUBLIST ARGN ${start} -1 cycle)
    list(JOIN cycle " -> " cycle)
    message(SEND_ERROR "these modules include each other: ${cycle} -> ${module}")
  elseif(NOT seen)
    set_property(GLOBAL PROPERTY seen_${module} TRUE)
    list(REMOVE_DUPLICATES uses_${module})
    list(REMOVE_ITEM uses_${module} ${module})
    foreach(used IN LISTS uses_${module})
      check_no_cycle(${used} ${ARGN} ${module})
    endforeach()
  endif()
endfunction()

foreach(source IN LISTS sources)
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE module)
  file(STRINGS ${source} headers REGEX "^#include \"(daemons|shared|supervisor|tests|tools)/")
  list(TRANSFORM headers REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(header IN LISTS headers)
    check_direction(${source} ${header})
    cmake_path(REMOVE_EXTENSION header OUTPUT_VARIABLE used)
    list(APPEND uses_${module} ${used})
  endforeach()
  list(APPEND modules ${module})
endforeach()

list(FILTER modules EXCLUDE REGEX "^tests/")
foreach(module IN LISTS modules)
  check_no_cycle(${module})
endforeach()
