bulkhead_test(settings_test LABEL unit DEPS supervisor test_support)
set_property(SOURCE reference_test.cc PROPERTY COMPILE_DEFINITIONS
  CONFIGURATION_PAGE="${PROJECT_SOURCE_DIR}/docs/configuration.md")
