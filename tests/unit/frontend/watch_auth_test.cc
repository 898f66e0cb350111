// When a new watcher may do without a sync, and without a check of its caller.

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "proto/etcd/watch.pb.h"
#include "shared/api/auth_errors.h"
#include "tests/unit/frontend/services_rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A stream whose user may read the keys from "a" up to "m", and whose approval is kept.
class WatchAuth : public testing::Test, protected ServicesRig {
 protected:
  WatchAuth() {
    links.applied = &applied_;
    Publish(/*revision=*/1, /*generation=*/1);
    Receive(kApplier,
            ipc::StoreStatus{
                .applied_term = 1, .auth = ipc::StoreStatus::Auth::kOn, .newest_token = 9});
    Open("abcdefghijklmnop.9");
    Receive(kApplier, ipc::ReadRights{}, ipcpb::ReadRights().SerializeAsString());  // Of no user.
    Create({"a"});
    Mark();
    Approve();
    Permit("a", "m");
    Mark();
    Create({"a"});
    Approve();
    EXPECT_THAT(TakeOutcomes(), ElementsAre("", ""));
    applier.sent.clear();
  }

  void Publish(int64_t revision, uint64_t generation) {
    applied_.Publish(kApplier.session, {revision, generation});
    revision_ = revision;
  }

  // In place of the stream that was open.
  void Open(const std::string& token) {
    call_.handler.reset();
    call_.token = token;
    call_.handler = std::make_unique<WatchStream>(context, hub, call_);
  }

  void Create(const std::vector<std::string>& keys) {
    for (const std::string& key : keys) {
      pb::WatchRequest request;
      request.mutable_create_request()->set_key(key);
      call_.handler->OnMessage(request.SerializeAsString());
    }
    Settle();
  }

  void Mark() {
    const test::FakePort::Sent sync = Last<ipc::WatchSync>(applier);
    Receive(kApplier, ipc::WatchMark{sync.View().As<ipc::WatchSync>().token, revision_, -1});
    Settle();
  }

  void Permit(const std::string& begin, const std::string& end) {
    ipcpb::ReadRights rights;
    rights.set_user("alice");
    ipcpb::ReadRights::Range& range = *rights.add_ranges();
    range.set_begin(begin);
    range.set_end(end);
    Receive(kApplier, ipc::ReadRights{}, rights.SerializeAsString());
  }

  // The request number of the last check. Reports of a token's use are queries too.
  uint64_t LastCheck() const {
    uint64_t request = 0;
    for (const test::FakePort::Sent& sent : applier.sent) {
      if (ipcpb::Query query; sent.type == ipc::Type::kLocalQuery &&
                              query.ParseFromString(sent.payload) && query.has_authorize())
        request = sent.View().As<ipc::LocalQuery>().request;
    }
    return request;
  }

  void Approve() {
    ipcpb::AuthAnswer answer;
    answer.set_value("alice");
    Receive(kApplier, ipc::Result{.request = LastCheck()}, answer.SerializeAsString());
    Settle();
  }

  void RefuseToken() {
    const absl::Status status = errors::kInvalidAuthToken;
    Receive(kApplier,
            ipc::Result{.request = LastCheck(),
                        .kind = ipc::Result::kError,
                        .code = static_cast<uint32_t>(status.code())},
            std::string(status.message()));
    Settle();
  }

  // The cancel_reason of each answer to a create.
  std::vector<std::string> TakeOutcomes() {
    std::vector<std::string> reasons;
    for (const std::string& message : std::exchange(call_.messages, {})) {
      pb::WatchResponse response;
      EXPECT_TRUE(response.ParseFromString(message));
      if (response.created()) reasons.push_back(response.cancel_reason());
    }
    return reasons;
  }

  void ExpectTokenIsChecked() {
    RefuseToken();
    EXPECT_THAT(TakeOutcomes(), ElementsAre(HasSubstr("invalid auth token")));
  }

  ipc::AppliedState applied_;
  int64_t revision_ = 0;
  RecordingCall call_;
};

TEST_F(WatchAuth, NothingIsAskedWhileNothingHasChanged) {
  // An approval may run out first on a slow machine.
  do {
    applier.sent.clear();
    Open(call_.token);
    Create({"b"});
    if (LastCheck() != 0) Approve();
    if (call_.messages.empty()) {
      Permit("a", "m");
      Mark();
    }
    ASSERT_THAT(TakeOutcomes(), ElementsAre(""));
  } while (!applier.sent.empty());
}

TEST_F(WatchAuth, AnApprovalCoversOnlyWhatTheUserMayRead) {
  Create({"z"});
  if (LastCheck() != 0) Approve();
  EXPECT_THAT(TakeOutcomes(), ElementsAre(HasSubstr("permission denied")));
}

// Otherwise auth could be enabled, and events sent, before the applier follows the user's rights.
TEST_F(WatchAuth, AUserWhoseRightsAreUnknownWaitsForASyncEvenWithAuthOff) {
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .auth = ipc::StoreStatus::Auth::kOff});
  hub.rights().OnNewApplier();
  Create({"b"});
  EXPECT_THAT(TakeOutcomes(), IsEmpty());
  Permit("a", "m");
  Mark();
  EXPECT_THAT(TakeOutcomes(), ElementsAre(""));
}

TEST_F(WatchAuth, AnApprovalIsForOneTokenOnly) {
  Open("bbcdefghijklmnop.9");
  Create({"b"});
  EXPECT_THAT(TakeOutcomes(), IsEmpty());
  ExpectTokenIsChecked();
}

// Another front end may have answered the revocation, with no message here yet.
TEST_F(WatchAuth, ARevocationCountsBeforeAnyMessageTellsOfIt) {
  Publish(1, 2);
  Create({"b"});
  EXPECT_THAT(TakeOutcomes(), IsEmpty());
  Mark();
  ExpectTokenIsChecked();
}

TEST_F(WatchAuth, AnApprovalThatARevocationFollowedIsNotKept) {
  Publish(1, 2);
  Create({"b"});
  Mark();
  Publish(1, 3);
  Approve();
  EXPECT_THAT(TakeOutcomes(), ElementsAre(""));
  Create({"c"});
  Mark();
  ExpectTokenIsChecked();
}

TEST_F(WatchAuth, AnApprovalRunsOutEvenIfNoTimerHasFired) {
  std::this_thread::sleep_for(WatchRights::kApprovalLife);
  Create({"b"});
  ExpectTokenIsChecked();
}

TEST_F(WatchAuth, AWriteWhoseEventsHaveNotComeIsWaitedFor) {
  Publish(2, 1);
  pb::WatchRequest progress;
  progress.mutable_progress_request();
  call_.handler->OnMessage(progress.SerializeAsString());
  Settle();
  EXPECT_THAT(call_.messages, IsEmpty());
  Receive(kApplier, ipc::Events{2, 2});
  Mark();
  ASSERT_EQ(call_.messages.size(), 1);
  pb::WatchResponse response;
  ASSERT_TRUE(response.ParseFromString(call_.messages[0]));
  EXPECT_EQ(response.header().revision(), 2);
}

TEST_F(WatchAuth, NothingIsTakenFromAnotherApplier) {
  const ipc::Peer next{ipc::Component::kApply, kApplier.session + 1};
  EXPECT_TRUE(hub.IsSynced());
  applied_.Publish(next.session, {1, 1});
  EXPECT_FALSE(hub.IsSynced());

  OnDetach(kApplier);
  OnAttach(next, applier);
  Receive(next, ipc::StoreStatus{
                    .applied_term = 1, .auth = ipc::StoreStatus::Auth::kOn, .newest_token = 9});
  EXPECT_FALSE(hub.IsSynced());
  Create({"b"});
  Permit("a", "m");
  Mark();
  EXPECT_THAT(TakeOutcomes(), IsEmpty());
  EXPECT_NE(LastCheck(), 0);
}

TEST_F(WatchAuth, EventsAndRightsAreTurnedOffAfterTheLastStream) {
  call_.handler.reset();
  const auto was_sent = [this](ipc::Type type) {
    return std::ranges::count(applier.sent, type, &test::FakePort::Sent::type) > 0;
  };
  while (!was_sent(ipc::Type::kWatchSync) || !was_sent(ipc::Type::kFollowRights)) Turn();
  EXPECT_EQ(Last<ipc::WatchSync>(applier).View().As<ipc::WatchSync>().wants_events, 0);
  EXPECT_EQ(Last<ipc::FollowRights>(applier).View().As<ipc::FollowRights>().follow, 0);
  Mark();
  EXPECT_FALSE(hub.IsSynced());
}

}  // namespace
}  // namespace bulkhead::frontend
