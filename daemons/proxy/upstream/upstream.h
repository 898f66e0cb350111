#pragma once

#include <absl/status/status.h>

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/proxy/flags/options.h"
#include "proto/etcd/header.pb.h"
#include "shared/base/url.h"
#include "shared/dial/channel.h"
#include "shared/dial/credentials.h"
#include "shared/dial/queue.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::proxy {

// The header of an encoded response. Empty if it has none.
etcdserverpb::ResponseHeader HeaderOf(std::string_view response);

// What becomes of a call in progress when the proxy fails over to another member. kEnd ends the
// call with UNAVAILABLE. That is for calls with no deadline, which a frozen member would hold for
// ever.
enum class OnFailover : uint8_t { kStay, kEnd };

// What Upstream needs of a call. The hook puts the call on at most one of Upstream's lists.
class UpstreamCall : public boost::intrusive::list_base_hook<
                         boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  virtual ~UpstreamCall() = default;

  virtual OnFailover on_failover() const = 0;
  virtual void Start(const dial::Channel& channel, dial::Queue& queue) = 0;
  virtual void Abort(const absl::Status& reason) = 0;
};

// The connections to the members. All calls go to one member until it fails, so that a client never
// sees one member's revision in a read and an older one in a watch. It must last as long as the
// process, as its thread does.
class Upstream {
 public:
  Upstream(EventLoop& loop, const Options& options, dial::Credentials credentials);

  EventLoop& loop() const { return loop_; }
  const Options& options() const { return options_; }

  // `urls` is not empty. A call that is open on a dropped endpoint follows its OnFailover.
  void SetEndpoints(const std::vector<Url>& urls);
  // For new calls.
  void SetCredentials(dial::Credentials credentials);
  size_t endpoint_count() const { return members_.size(); }
  const Url& current() const { return members_[current_].url; }
  // Moves to the next member that is connected, if there is one.
  void FailOver();

  // Starts the call, now or once a member is connected. When the call ends or is cancelled, it must
  // unlink itself.
  void Launch(UpstreamCall& call);
  // A call reports that it failed, or its unary response.
  void NoteFailure() { IsConnected(current_); }
  void NoteResponse(std::string_view response);

  // Changes when the connection in use does. What was learnt in another epoch may be untrue: the
  // member may be further behind, or restored from a backup with its old ids.
  uint64_t epoch() const { return epoch_; }

  // The header of a recent response.
  const etcdserverpb::ResponseHeader& header() const { return header_; }
  // The highest revision in any unary response.
  int64_t revision_max() const { return revision_max_; }

 private:
  struct Member {
    Url url;
    dial::Channel channel;
  };
  using Calls = boost::intrusive::list<UpstreamCall, boost::intrusive::constant_time_size<false>>;

  dial::Channel Dial(const Url& url) const;
  void Start(UpstreamCall& call);
  void LaunchWaiting();
  bool IsConnected(size_t member);
  void EndCallsForFailover();

  EventLoop& loop_;
  const Options& options_;
  dial::Credentials credentials_;
  dial::Queue queue_;
  std::vector<Member> members_;
  size_t current_ = 0;
  Calls waiting_;  // For a connection.
  TimePoint waiting_since_;
  Timer waiting_timer_;
  Calls end_on_failover_;  // Started, with OnFailover::kEnd.
  Calls ending_;           // To be aborted later in this turn of the loop.
  uint64_t epoch_ = 1;
  etcdserverpb::ResponseHeader header_;
  int64_t revision_max_ = 0;
};

}  // namespace bulkhead::proxy
