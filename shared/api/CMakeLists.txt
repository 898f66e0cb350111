bulkhead_library(api DEPS base OpenSSL::Crypto)
