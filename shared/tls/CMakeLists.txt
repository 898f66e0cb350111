bulkhead_library(tls DEPS loop absl::time OpenSSL::SSL resolv)
