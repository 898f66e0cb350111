# systemd looks in lib/ whatever the system's library directory is.
install(PROGRAMS bulkhead-backup TYPE BIN)
bulkhead_manual_page(bulkhead-backup.1)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME bulkhead.conf)
install(FILES tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME bulkhead.conf)
# As examples, so that installing again never overwrites an operator's settings.
install(DIRECTORY default drop-ins DESTINATION ${CMAKE_INSTALL_DATADIR}/bulkhead)

configure_file(install_units.cmake.in install_units.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_units.cmake)
