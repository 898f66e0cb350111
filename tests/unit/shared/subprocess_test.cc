#include "shared/subprocess/subprocess.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <thread>

#include "shared/base/fd.h"
#include "tests/support/support.h"

namespace bulkhead::subprocess {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

int Wait(pid_t pid) {
  int status = -1;
  EXPECT_GT(pid, 0);
  if (pid > 0) waitpid(pid, &status, 0);
  return status;
}

Fd MemoryFile(const std::string& text = "") {
  Fd file(memfd_create("test", 0));
  EXPECT_GE(pwrite(file.get(), text.data(), text.size(), 0), 0);
  return file;
}

std::string OutputOf(Invocation invocation, Options options = {}) {
  const Fd output = MemoryFile();
  options.files[STDOUT_FILENO] = output.get();
  EXPECT_EQ(Wait(Start(std::move(invocation), options)), 0);
  std::string text(1 << 16, '\0');
  text.resize(pread(output.get(), text.data(), text.size(), 0));
  return text;
}

TEST(Subprocess, GetsItsEnvironmentAndDirectory) {
  EXPECT_EQ(OutputOf({{"env"}, {"A=b c"}}), "A=b c\n");
  EXPECT_EQ(OutputOf({{"pwd"}}, {.directory = "/"}), "/\n");
  EXPECT_THAT(Environment({"PATH="}), Not(Contains(testing::StartsWith("PATH="))));
}

TEST(Subprocess, GetsFilesWhoseNumbersAreSwapped) {
  const Fd a = MemoryFile("a");
  const Fd b = MemoryFile("b");
  const auto path = [](const Fd& fd) { return "/dev/fd/" + std::to_string(fd.get()); };
  EXPECT_EQ(
      OutputOf({{"cat", path(a), path(b)}}, {.files = {{a.get(), b.get()}, {b.get(), a.get()}}}),
      "ba");
}

TEST(Subprocess, GetsOtherFilesOnlyIfAsked) {
  const Fd low = MemoryFile();
  const Fd high(fcntl(low.get(), F_DUPFD, 200));
  for (const int fd : {low.get(), high.get()}) {
    const Invocation has_file{{"test", "-e", "/dev/fd/" + std::to_string(fd)}};
    EXPECT_EQ(Wait(Start(has_file, {.waits_for_exec = true})), W_EXITCODE(1, 0));
    EXPECT_EQ(Wait(Start(has_file, {.keeps_other_files = true})), 0);
  }
}

TEST(Subprocess, RunsTheFirstUsableDescriptorEvenIfItsNumberIsTaken) {
  const Fd text = MemoryFile("not a program");
  const Fd shell(open("/bin/sh", O_RDONLY | O_CLOEXEC));
  EXPECT_EQ(
      OutputOf({.words = {"named", "-c", "echo $0"}, .executables = {-1, text.get(), shell.get()}},
               {.files = {{shell.get(), text.get()}}}),
      "named\n");
}

TEST(Subprocess, SaysWhyItCannotRun) {
  const test::TempDir dir;
  const std::string script = dir.path() + "/script";
  const auto error = [](const std::string& program) {
    return Start({{program}}, {.waits_for_exec = true}) < 0 ? errno : 0;
  };
  EXPECT_EQ(error("no-such-program"), ENOENT);
  EXPECT_EQ(error(""), ENOENT);
  std::ofstream(script) << "echo ran\n";
  EXPECT_EQ(error(script), EACCES);
  chmod(script.c_str(), 0700);
  EXPECT_EQ(error(script), ENOEXEC);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child was left";

  EXPECT_EQ(Wait(Start({{script}}, {})), W_EXITCODE(kExitCannotRun, 0));
  EXPECT_EQ(OutputOf({.words = {script}, .falls_back_to_shell = true}), "ran\n");
}

TEST(Subprocess, IsHeldWhileItsParentSetsItUp) {
  const auto lower = [](pid_t pid) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Time for a child to run ahead.
    setpriority(PRIO_PROCESS, pid, 19);
  };
  EXPECT_EQ(OutputOf({{"nice"}}, {.while_held = lower}), "19\n");
}

TEST(Subprocess, GetsTheSignalSettingsAskedFor) {
  std::thread([] {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGHUP);
    pthread_sigmask(SIG_SETMASK, &only, nullptr);
    const Invocation blocked{{"sed", "-n", "/SigBlk/p", "/proc/self/status"}};
    EXPECT_THAT(OutputOf(blocked), EndsWith("0000000000000001\n"));
    EXPECT_THAT(OutputOf(blocked, {.unblocks_signals = true}), EndsWith("0000000000000000\n"));
  }).join();
  EXPECT_THAT(OutputOf({{"sh", "-c", "kill $$; echo alive"}}, {.ignored_signals = {SIGTERM}}),
              HasSubstr("alive"));
}

TEST(Subprocess, DiesWithTheThreadThatStartedIt) {
  pid_t pid = 0;
  std::thread([&] {
    pid = Start({{"sleep", "100"}}, {.dies_with_thread = true, .waits_for_exec = true});
  }).join();
  EXPECT_EQ(Wait(pid), W_EXITCODE(0, SIGKILL));
}

}  // namespace
}  // namespace bulkhead::subprocess
