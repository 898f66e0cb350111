bulkhead_library(net
  DEPS loop tls absl::inlined_vector Boost::headers PkgConfig::Nghttp2 ZLIB::ZLIB)
