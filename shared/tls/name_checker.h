#pragma once

#include <absl/status/status.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shared/loop/event_loop.h"

namespace bulkhead::tls {

// Finds out whether an IP address belongs to one of a certificate's DNS names, by a forward or a
// reverse look-up. Those block, so each runs on a thread of its own.
class NameChecker {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  explicit NameChecker(EventLoop& loop);
  ~NameChecker();

  // Returns the answer if it is cached. Otherwise `done` gets it in a later turn, unless `done` has
  // been destroyed.
  std::optional<absl::Status> Check(const std::string& address,
                                    const std::vector<std::string>& names,
                                    const std::shared_ptr<Callback>& done);

 private:
  using Question = std::pair<std::string, std::vector<std::string>>;
  struct Lookup {
    std::optional<absl::Status> answer;
    TimePoint expires = TimePoint::max();
    std::vector<std::weak_ptr<Callback>> waiting;
  };
  struct Mailbox;

  void OnAnswer(const Question& question, const absl::Status& answer);

  EventLoop& loop_;
  std::map<Question, Lookup> lookups_;
  std::shared_ptr<Mailbox> mailbox_;  // The threads may outlive us.
};

}  // namespace bulkhead::tls
