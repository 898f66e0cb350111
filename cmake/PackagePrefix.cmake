# CPack reads this for each kind of package. It tells the units where their programs will be.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(ENV{BULKHEAD_PACKAGE_PREFIX} /usr)
else()
  set(ENV{BULKHEAD_PACKAGE_PREFIX} /usr/local)
endif()
