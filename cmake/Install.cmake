# The target `product`, and the documents to install. Include it after the product's folders and
# before the tests'. scripts/package makes its packages from `cmake --install`.

# Everything that is installed, without the tests.
add_custom_target(product)
get_property(folders DIRECTORY PROPERTY SUBDIRECTORIES)
while(folders)
  list(POP_FRONT folders folder)
  get_property(below DIRECTORY ${folder} PROPERTY SUBDIRECTORIES)
  list(APPEND folders ${below})
  get_property(targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(product ${targets})
  endif()
endwhile()

install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
