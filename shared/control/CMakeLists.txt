bulkhead_library(control
  DEPS ring trace PkgConfig::Zmq Boost::boost)
