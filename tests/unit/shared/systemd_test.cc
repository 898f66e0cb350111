#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <string>

#include "shared/base/fd.h"
#include "shared/systemd/sockets.h"
#include "tests/support/support.h"

namespace bulkhead::systemd {
namespace {

TEST(SystemdTest, NotifiesAFileOrAnAbstractSocket) {
  const test::TempDir dir;
  for (const std::string& path : {dir.path() + "/notify", "@" + dir.path()}) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path);
    if (path.starts_with('@')) address.sun_path[0] = '\0';
    const Fd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0));
    ASSERT_EQ(bind(manager.get(), reinterpret_cast<const sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + path.size()),
              0);
    setenv("NOTIFY_SOCKET", path.c_str(), 1);
    Notify("READY=1\nSTATUS=serving");
    char heard[64] = {};
    ASSERT_GT(recv(manager.get(), heard, sizeof heard - 1, 0), 0) << path;
    EXPECT_STREQ(heard, "READY=1\nSTATUS=serving");
  }
  unsetenv("NOTIFY_SOCKET");
}

TEST(SystemdTest, OnlyTheWatchedProcessHasAWatchdog) {
  setenv("WATCHDOG_USEC", "400000", 1);
  setenv("WATCHDOG_PID", std::to_string(getpid()).c_str(), 1);
  EXPECT_EQ(WatchdogTimeout(), std::chrono::milliseconds(400));
  setenv("WATCHDOG_PID", std::to_string(getpid() + 1).c_str(), 1);
  EXPECT_EQ(WatchdogTimeout(), Duration::zero());
  unsetenv("WATCHDOG_PID");
  EXPECT_EQ(WatchdogTimeout(), std::chrono::milliseconds(400));
  for (const char* bad : {"", "-1", "5s", "9223372036854775807"}) {
    setenv("WATCHDOG_USEC", bad, 1);
    EXPECT_EQ(WatchdogTimeout(), Duration::zero()) << bad;
  }
  unsetenv("WATCHDOG_USEC");
}

}  // namespace
}  // namespace bulkhead::systemd
