bulkhead_library(control
  SOURCES daemon.cc link.cc protocol.cc socket.cc
  DEPS ring PkgConfig::Zmq Boost::boost)
