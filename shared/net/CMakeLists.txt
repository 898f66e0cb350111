# protocols/ holds the server's sessions: HTTP/1, and HTTP/2 with gRPC. Only server.cc includes it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
bulkhead_library(net SOURCES ${sources}
  DEPS loop tls absl::inlined_vector Boost::headers PkgConfig::Nghttp2 ZLIB::ZLIB)
