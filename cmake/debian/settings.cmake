# Only a Debian package can put files in /etc without overwriting an operator's: see conffiles.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(examples "${CPACK_TEMPORARY_DIRECTORY}/usr/share/bulkhead/default")
  set(settings "${CPACK_TEMPORARY_DIRECTORY}/etc/default")
  file(COPY "${examples}/bulkhead" DESTINATION "${settings}")
  # It may come to hold a password.
  file(COPY "${examples}/bulkhead-backup" DESTINATION "${settings}"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE)
endif()
