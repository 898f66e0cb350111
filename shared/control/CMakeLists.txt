bulkhead_library(control
  DEPS ring PkgConfig::Zmq Boost::boost)
