bulkhead_library(net
  SOURCES acceptor.cc connection.cc grpc_stream.cc grpc_wire.cc http.cc http1_parser.cc
          http1_session.cc http2_session.cc server.cc transport.cc
  DEPS loop absl::inlined_vector Boost::headers PkgConfig::Nghttp2 ZLIB::ZLIB)
