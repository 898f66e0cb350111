#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <string_view>

#include "daemons/frontend/caller/user_names.h"
#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::frontend {

struct Cost {
  void Add(const Cost& other);

  uint64_t requests = 0;
  uint64_t bytes = 0;
  uint64_t nanoseconds = 0;
  uint64_t watchers = 0;
};

// Adds up what clients cost this front end, by client and by prefix, in bounded memory. When a
// table is full, its lighter half joins a row of "others", so a heavy row is never lost.
class LoadTally {
 public:
  static constexpr size_t kRowsMax = 2048;
  static constexpr size_t kPrefixBytesMax = 256;

  LoadTally(UserNames& user_names, operationspb::LoadRequest request)
      : user_names_(user_names), request_(std::move(request)) {}

  // Counts only if `key` has the request's prefix. An empty key is a call that names none.
  void Count(const net::Call& call, std::string_view key, const Cost& cost);
  // Whether a user's name has yet to come.
  bool is_naming() const;
  operationspb::LoadResponse Report() const;

 private:
  struct Row {
    Cost cost;
    std::string name;
    std::shared_ptr<std::string> user;  // Shared with UserNames until that has answered.
  };

  struct Table {
    // Makes a row with an empty name if there is none.
    Row& Find(uint64_t hash);
    void DropLighterHalf();
    void Report(google::protobuf::RepeatedPtrField<operationspb::Load>& out) const;

    absl::flat_hash_map<uint64_t, Row> rows;  // By a hash that clients cannot foresee.
    Cost others;
    // Calls come in runs from one connection, and often under one prefix.
    uint64_t last_hash = 0;
    Row* last = nullptr;
  };

  UserNames& user_names_;
  const operationspb::LoadRequest request_;
  Table clients_;
  Table prefixes_;
};

}  // namespace bulkhead::frontend
