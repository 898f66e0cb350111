bulkhead_library(control
  DEPS priority ring trace PkgConfig::Zmq Boost::boost)
