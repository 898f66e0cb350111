bulkhead_library(tls DEPS loop OpenSSL::SSL)
