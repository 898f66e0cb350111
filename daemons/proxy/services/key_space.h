#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace bulkhead::proxy {

// The keys under --namespace, which clients see without it.
class KeySpace {
 public:
  // Each function rewrites one encoded message, and is null if there is nothing to change.
  struct Translation {
    std::function<absl::Status(std::string&)> request;
    std::function<absl::Status(std::string&)> response;
  };

  explicit KeySpace(std::string prefix) : prefix_(std::move(prefix)) {}

  // An empty key stays empty, so that the member refuses it.
  void AddPrefix(std::string& key) const;
  void AddPrefix(std::string& key, std::string& range_end) const;
  // Returns false, and changes nothing, for a key outside the namespace.
  bool StripPrefix(std::string& key) const;
  const std::string& prefix() const { return prefix_; }

  // For every method but Watch. The result must not outlive this KeySpace.
  Translation For(std::string_view path) const;

 private:
  const std::string prefix_;
};

}  // namespace bulkhead::proxy
