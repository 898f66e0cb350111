bulkhead_library(net
  DEPS loop absl::inlined_vector Boost::headers PkgConfig::Nghttp2 ZLIB::ZLIB)
