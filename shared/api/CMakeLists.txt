bulkhead_library(api SOURCES ids.cc DEPS base OpenSSL::Crypto)
