#include <gtest/gtest.h>

#include <utility>

#include "shared/ipc/applied_state.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

// A front end keeps its approval of a watcher's caller for as long as the generation stays.
TEST(StatePublisher, WhateverCouldRefuseAWatcherChangesTheGeneration) {
  constexpr uint64_t kFirstSession = uint64_t{1} << 32;
  ipc::AppliedState applied;
  Member member;
  member.options.applied = &applied;
  member.Start();
  const auto position = [&] { return applied.Read(kFirstSession).value(); };
  uint64_t generation = position().generation;
  member.Put("a", "1");
  EXPECT_EQ(position().revision, 2);
  EXPECT_EQ(position().generation, generation);

  for (const char* entry : {
           "compaction { revision: 2 }",
           "auth_user_add { name: 'root' hashedPassword: 'aA==' }",
           "auth_user_grant_role { user: 'root' role: 'root' }",
           "auth_enable {}",
           "login { user: 'root' password_hash: 'h' token_digest: 'd' }",
       }) {
    ASSERT_EQ(member.Write(entry).status, absl::OkStatus()) << entry;
    EXPECT_NE(std::exchange(generation, position().generation), position().generation) << entry;
  }

  member.Lead();
  EXPECT_EQ(position().generation, generation);
  member.Advance(std::chrono::seconds(400));  // The token expires.
  EXPECT_NE(position().generation, generation);

  member.Crash();
  member.Start();
  EXPECT_FALSE(applied.Read(kFirstSession));
}

}  // namespace
}  // namespace bulkhead::applier
