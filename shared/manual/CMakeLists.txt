bulkhead_library(manual DEPS base)

# bulkhead_manual(program GENERATOR target [MAN words...] [COMPLETION words...]) builds and installs
# a program's man page and completion scripts. The generator prints the first when run with the MAN
# words, and a script when run with the COMPLETION words and a shell's name.
function(bulkhead_manual program)
  cmake_parse_arguments(arg "" GENERATOR "MAN;COMPLETION" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/manual)
  file(MAKE_DIRECTORY ${out})
  set(run ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${arg_GENERATOR}>)
  add_custom_command(
    OUTPUT ${out}/${program}.1.gz ${out}/${program}.bash ${out}/_${program} ${out}/${program}.fish
    COMMAND ${run} ${arg_MAN} > ${program}.1
    COMMAND gzip -9nf ${program}.1
    COMMAND ${run} ${arg_COMPLETION} bash > ${program}.bash
    COMMAND ${run} ${arg_COMPLETION} zsh > _${program}
    COMMAND ${run} ${arg_COMPLETION} fish > ${program}.fish
    WORKING_DIRECTORY ${out}
    DEPENDS ${arg_GENERATOR})
  add_custom_target(${program}-manual ALL DEPENDS ${out}/${program}.1.gz)
  set(share ${CMAKE_INSTALL_DATADIR})
  install(FILES ${out}/${program}.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${out}/${program}.bash DESTINATION ${share}/bash-completion/completions
          RENAME ${program})
  install(FILES ${out}/_${program} DESTINATION ${share}/zsh/vendor-completions)
  install(FILES ${out}/${program}.fish DESTINATION ${share}/fish/vendor_completions.d)
endfunction()

# bulkhead_manual_page(file [program...]) installs a man page that is written by hand, also under
# the names of the other programs that it describes.
function(bulkhead_manual_page file)
  cmake_path(GET file STEM first)
  foreach(program ${first} ${ARGN})
    set(page ${PROJECT_BINARY_DIR}/manual/${program}.1.gz)
    add_custom_command(OUTPUT ${page}
      COMMAND gzip -9nc ${CMAKE_CURRENT_SOURCE_DIR}/${file} > ${page} DEPENDS ${file})
    add_custom_target(${program}-manual ALL DEPENDS ${page})
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endforeach()
endfunction()
