#pragma once

#include <map>
#include <string>

namespace bulkhead::supervisor {

// A setting as the user wrote it, before its value is parsed.
struct RawSetting {
  // What the user wrote, after its place if that is a file: "--name", "a.env:3: ETCD_NAME".
  std::string Source() const { return place.empty() ? key : place + ": " + key; }

  std::string key;
  std::string place;  // "file:line", or empty.
  std::string value;
};

using RawSettings = std::map<std::string, RawSetting, std::less<>>;  // By the flag's name.

}  // namespace bulkhead::supervisor
