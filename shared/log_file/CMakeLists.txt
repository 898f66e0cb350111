bulkhead_library(log_file DEPS base absl::time ZLIB::ZLIB)
