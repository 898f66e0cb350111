bulkhead_library(priority DEPS base Threads::Threads ${CMAKE_DL_LIBS})
