#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "daemons/frontend/caller/user_names.h"
#include "daemons/frontend/report/audit_line.h"

namespace bulkhead::frontend {

// Decides which calls are audited, and makes their lines.
class AuditTrail {
 public:
  // What is the same for every call of one method.
  struct Method {
    explicit Method(std::string_view path);

    std::string name;
    const google::protobuf::Message* request = nullptr;  // A prototype.
    bool writes = false;
    bool is_probe = false;  // Logged only if it is refused, even with --audit-log-reads.
  };

  // One call, from its start until it has ended and its user has a name.
  class Draft;

  // While auth is on, callers who are no user get so many lines in each period, and a count of the
  // rest. Otherwise a stranger could rotate the whole log away.
  static constexpr uint64_t kStrangerLinesMax = 200;
  static constexpr Duration kStrangerPeriod = std::chrono::seconds(10);

  AuditTrail(EventLoop& loop, const Config& config, const MemberState& member,
             UserNames& user_names)
      : loop_(loop),
        config_(config),
        member_(member),
        user_names_(user_names),
        stranger_period_(loop, [this] { EndStrangerPeriod(); }) {}

  // `sink` gets each turn's lines at the turn's end.
  void set_sink(std::function<void(std::string lines)> sink) { sink_ = std::move(sink); }
  bool is_on() const { return !config_.audit_log.empty() && sink_; }
  void Flush();
  void EndStrangerPeriod();

  // `method` must outlive the draft.
  std::shared_ptr<Draft> Begin(const Method& method, const net::Call& call);
  static void OnRequest(Draft& draft, std::string_view message);
  static void OnResponseBytes(Draft& draft, std::string_view bytes);
  void End(Draft& draft, const absl::Status& status);

  // For a watcher, which is created or refused inside a call. `refusal` is empty if it was created.
  void OnWatcher(const net::Call& call, const google::protobuf::Message& request,
                 const std::string& refusal);

 private:
  void WriteIfComplete(Draft& draft);
  bool AdmitStranger();

  EventLoop& loop_;
  const Config& config_;
  const MemberState& member_;
  UserNames& user_names_;
  Timer stranger_period_;
  absl::Time stranger_period_began_;
  uint64_t stranger_lines_ = 0;
  std::function<void(std::string)> sink_;
  std::string lines_;
};

}  // namespace bulkhead::frontend
