#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace etcdserverpb {
class InternalRaftRequest;
}

namespace bulkhead::sim {

// The one user whose rights come and go.
inline constexpr const char* kGuest = "guest";

// Who may get in after each entry. Its only role is root, so a user may do everything or nothing.
class AuthModel {
 public:
  // Returns the result of an entry about auth, and OK for any other.
  absl::Status Apply(const etcdserverpb::InternalRaftRequest& request, uint64_t index);

  bool enabled() const { return enabled_; }
  bool Exists(const std::string& user) const { return is_root_.contains(user); }
  bool IsRoot(const std::string& user) const { return Exists(user) && is_root_.at(user); }
  // Whether kGuest, or else nobody, was let in at any index of [first, last].
  bool WasLetIn(bool as_guest, uint64_t first, uint64_t last) const;

 private:
  struct Admitted {
    bool nobody = true;
    bool guest = true;
  };

  absl::Status Change(const etcdserverpb::InternalRaftRequest& request);

  bool enabled_ = false;
  std::map<std::string, bool> is_root_;
  std::map<uint64_t, Admitted> admitted_since_{{0, {}}};
};

}  // namespace bulkhead::sim
