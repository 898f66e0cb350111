#include "shared/ring/channel.h"

#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <thread>

#include "shared/ipc/messages.h"
#include "tests/support/support.h"

namespace bulkhead::ring {
namespace {

ChannelFiles Copy(const ChannelFiles& files) {
  return {Fd(dup(files.memory.get())),
          {Fd(dup(files.bells[0].get())), Fd(dup(files.bells[1].get()))}};
}

std::unique_ptr<Channel> Open(EventLoop& loop, const ChannelFiles& files, size_t side,
                              std::function<void(const ipc::Message&)> on_message) {
  return Channel::Open(
             loop, Copy(files), side,
             {std::move(on_message), [](const absl::Status& status) { FAIL() << status; }})
      .value();
}

void Turn(EventLoop& loop) {
  loop.StayAwake();
  loop.Defer([&] { loop.Stop(); });
  loop.Run();
}

// Mostly small, some empty, and some larger than the whole ring, or than the area beside it.
std::string Payload(uint64_t seed, uint64_t number) {
  std::mt19937_64 random(seed << 32 | number);
  size_t size_max = 300;
  if (random() % 50 == 0) size_max = random() % 8 == 0 ? 2 * kAreaBytes : 2 * kRingBytes;
  std::string payload(random() % size_max, static_cast<char>(number));
  for (size_t i = 0; i < payload.size(); i += 97) payload[i] = static_cast<char>(random());
  return payload;
}

[[noreturn]] void Echo(const ChannelFiles& files, uint64_t count) {
  EventLoop loop;
  std::unique_ptr<Channel> channel;
  channel = Open(loop, files, 1, [&](const ipc::Message& message) {
    channel->Send(message.As<ipc::Credit>(), {message.payload});
    --count;
  });
  loop.AtTurnEnd([&] {
    channel->PauseReceiving(!channel->HasRoom());
    if (count == 0 && channel->HasRoom()) loop.Stop();
  });
  loop.Run();
  _exit(0);
}

// Neither loop has a timer, so one lost wake-up would hang this.
TEST(Channel, CarriesMessagesOfAnySizeBetweenProcessesInOrder) {
  constexpr uint64_t kCount = 3000;
  for (const uint64_t seed : test::Seeds(4)) {
    SCOPED_TRACE(seed);
    const ChannelFiles files = ChannelFiles::Create().value();
    const pid_t child = fork();
    if (child == 0) Echo(files, kCount);
    EventLoop loop;
    uint64_t sent = 0;
    uint64_t received = 0;
    const auto channel = Open(loop, files, 0, [&](const ipc::Message& message) {
      EXPECT_EQ(message.As<ipc::Credit>().request, received);
      EXPECT_TRUE(message.payload == Payload(seed, received)) << received;
      if (++received == kCount) loop.Stop();
    });
    const uint64_t window = seed % 2 == 0 ? 1 : kCount;
    loop.AtTurnEnd([&] {
      for (; sent < std::min(kCount, received + window) && channel->HasRoom(); ++sent) {
        const std::string payload = Payload(seed, sent);
        const std::string_view view = payload;
        channel->Send(ipc::Credit{sent},
                      {view.substr(0, view.size() / 3), {}, view.substr(view.size() / 3)});
      }
    });
    loop.Run();
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

TEST(Channel, PushesBackWhileTheReceiverIsPaused) {
  const ChannelFiles files = ChannelFiles::Create().value();
  EventLoop loop;
  size_t received = 0;
  const auto sender = Open(loop, files, 0, nullptr);
  const auto receiver = Open(loop, files, 1, [&](const ipc::Message& /*message*/) { ++received; });
  receiver->PauseReceiving(true);
  const std::string payload(1000, 'x');
  size_t sent = 0;
  for (; sender->HasRoom(); ++sent) sender->Send(ipc::Credit{}, {payload});
  Turn(loop);
  Turn(loop);
  EXPECT_EQ(received, 0U);
  EXPECT_FALSE(sender->HasRoom());
  EXPECT_LE(sent, kRingBytes / payload.size());

  receiver->PauseReceiving(false);
  for (int i = 0; i < 3; ++i) Turn(loop);
  EXPECT_EQ(received, sent);
  EXPECT_TRUE(sender->HasRoom());
}

TEST(Channel, KeepsALargeMessageWholeUntilItsReceiverHasTakenIt) {
  const ChannelFiles files = ChannelFiles::Create().value();
  EventLoop loop;
  std::vector<std::string> received;
  const auto sender = Open(loop, files, 0, nullptr);
  const auto receiver = Open(
      loop, files, 1, [&](const ipc::Message& message) { received.emplace_back(message.payload); });
  receiver->PauseReceiving(true);
  const std::vector<std::string> sent = {std::string(3 * kRingBytes, 'a'), "b",
                                         std::string(3 * kRingBytes, 'c'), "d"};
  for (size_t i = 0; i < sent.size(); ++i) {
    sender->Send(ipc::Credit{}, {sent[i]});
    Turn(loop);
    EXPECT_EQ(sender->HasRoom(), i < 2);
  }
  receiver->PauseReceiving(false);
  while (received.size() < sent.size()) Turn(loop);
  EXPECT_TRUE(received == sent);
}

TEST(Channel, RefusesMemoryOfAnotherVersion) {
  ChannelFiles files = ChannelFiles::Create().value();
  const uint32_t version = ipc::kProtocolVersion + 1;
  ASSERT_EQ(pwrite(files.memory.get(), &version, sizeof version, 0), 4);
  EventLoop loop;
  EXPECT_THAT(std::string(Channel::Open(loop, std::move(files), 0, {}).status().message()),
              testing::HasSubstr("version"));
}

TEST(Message, ReadsFieldsThatAnOlderSenderLacksAsZero) {
  const uint64_t request = 9;
  const ipc::Message message{
      ipc::Type::kPropose, {reinterpret_cast<const char*>(&request), sizeof request}, {}};
  EXPECT_EQ(message.As<ipc::Propose>().request, 9U);
  EXPECT_EQ(message.As<ipc::Propose>().term, 0U);
}

// Threads that share one mapping, so that ThreadSanitizer can check the memory ordering.
TEST(Ring, PublishesWholeFramesToAnotherThread) {
  constexpr uint32_t kCount = 20'000;
  std::vector<char> data(4096);
  Cursors cursors{};
  std::thread producer([&] {
    Writer writer(cursors, data);
    for (uint32_t number = 1; number <= kCount; ++number) {
      char* out = nullptr;
      while ((out = writer.Reserve(number, number % 100)) == nullptr) std::this_thread::yield();
      std::memset(out, static_cast<char>(number), number % 100);
      writer.Publish();
    }
  });
  Reader reader(cursors, data);
  for (uint32_t number = 1; number <= kCount;) {
    if (!reader.Refresh()) std::this_thread::yield();
    while (const std::optional<Frame> frame = reader.Next().value()) {
      EXPECT_EQ(frame->tag, number);
      EXPECT_EQ(frame->bytes, std::string(number % 100, static_cast<char>(number)));
      ++number;
    }
    reader.Release();
  }
  producer.join();
}

TEST(Ring, NeverReadsOutsideItsMemoryWhateverTheWriterLeft) {
  int errors = 0;
  for (const uint64_t seed : test::Seeds(500)) {
    std::mt19937_64 random(seed);
    std::vector<char> data(256);
    for (char& byte : data) byte = random() % 4 == 0 ? static_cast<char>(random()) : '\0';
    Cursors cursors{};
    cursors.written = random() % 300;
    Reader reader(cursors, data);
    reader.Refresh();
    auto frame = reader.Next();
    for (; frame.ok() && frame->has_value(); frame = reader.Next()) {
      ASSERT_GE((*frame)->bytes.begin(), data.data()) << seed;
      ASSERT_LE((*frame)->bytes.end(), data.data() + data.size()) << seed;
    }
    errors += frame.ok() ? 0 : 1;
  }
  EXPECT_GT(errors, 0);
}

}  // namespace
}  // namespace bulkhead::ring
