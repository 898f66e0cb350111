# The documents to install, and how CPack makes the Debian package and the tarball. Include it after
# the product's folders and before the tests'.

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
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
if(ROCKSDB_LIBRARY MATCHES "\\.a$")
  install(FILES cmake/rocksdb.txt DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party)
  install(FILES /usr/share/doc/librocksdb-dev/copyright /usr/share/common-licenses/Apache-2.0
          DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party OPTIONAL)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME bulkhead)
set(CPACK_PACKAGE_FILE_NAME bulkhead-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "Bulkhead developers <bulkhead@example.org>" CACHE STRING
    "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "replicated key-value store that serves etcd's API")
set(CPACK_PACKAGE_DESCRIPTION
"Bulkhead takes etcd's clients, flags and backups. Each member runs Raft, the
log writer, the store and the API as separate processes, which can be
prioritised, limited and upgraded alone.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackagePrefix.cmake)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian/settings.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "ca-certificates, init-system-helpers (>= 1.52), systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)

include(CPack)
