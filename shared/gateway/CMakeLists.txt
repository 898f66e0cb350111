bulkhead_library(gateway
  DEPS net proto_services nlohmann_json::nlohmann_json OpenSSL::Crypto ${WSLAY_LIBRARY})
# Descriptors are found by name, so no symbol would draw them out of their archive.
target_link_libraries(gateway INTERFACE $<TARGET_OBJECTS:proto_services>)
