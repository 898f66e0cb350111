bulkhead_library(ring SOURCES channel.cc ring.cc DEPS ipc loop Boost::boost)
