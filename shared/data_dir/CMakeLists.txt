bulkhead_library(data_dir
  DEPS api base config disk etcd_files offline nlohmann_json::nlohmann_json)
