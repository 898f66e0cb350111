bulkhead_library(systemd_sockets DEPS base)
