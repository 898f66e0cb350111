install(FILES alerts.yml dashboard.json DESTINATION ${CMAKE_INSTALL_DATADIR}/bulkhead/monitoring)
