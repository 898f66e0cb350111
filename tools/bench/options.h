#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "shared/base/time.h"

namespace bulkhead::bench {

// The command line, once checked. `bulkhead-bench COMMAND --help` describes each field's flag.
struct Options {
  std::string command;

  std::vector<std::string> endpoints = {"127.0.0.1:2379"};
  uint32_t conns = 1;
  uint32_t clients = 1;
  uint32_t threads = 1;
  bool target_leader = false;
  Duration dial_timeout = std::chrono::seconds(10);
  Duration request_timeout = std::chrono::seconds(30);
  std::string cacert;
  std::string cert;
  std::string private_key;
  std::string user;

  std::string output = "text";
  bool precise = false;
  bool sample = false;

  // For the watch commands, these two are about the puts.
  uint64_t total = 10000;
  uint64_t rate = 0;

  uint32_t key_size = 8;
  uint32_t val_size = 8;
  uint64_t key_space_size = 1;
  bool sequential_keys = false;
  uint32_t txn_ops = 1;
  Duration compact_interval{};
  int64_t compact_index_delta = 1000;
  bool check_hashkv = false;

  std::string key;
  std::string range_end;
  bool prefix = false;
  std::string consistency = "l";
  int64_t limit = 0;
  bool count_only = false;
  bool keys_only = false;
  double rw_ratio = 1;

  uint32_t streams = 10;
  uint32_t watches_per_stream = 100;
  uint32_t watched_key_total = 1;
  bool prev_kv = false;
  std::string hold_file;
};

}  // namespace bulkhead::bench
