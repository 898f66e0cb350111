#include "tests/e2e/harness/process.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <memory>

#include "shared/base/check.h"
#include "tests/e2e/harness/wait.h"

namespace bulkhead::e2e {
namespace {

constexpr int kExitNoNamespace = 125;

bool MakeNetwork() {
  if (unshare(geteuid() == 0 ? CLONE_NEWNET : CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  const Fd any(socket(AF_INET, SOCK_DGRAM, 0));
  ifreq loopback{};
  std::string_view("lo").copy(loopback.ifr_name, IFNAMSIZ);
  loopback.ifr_flags = IFF_UP;
  return ioctl(any.get(), SIOCSIFFLAGS, &loopback) == 0;
}

// Opens the namespaces to enter, in order.
std::vector<Fd> NamespacesOf(pid_t pid) {
  std::vector<Fd> namespaces;
  if (pid == 0) return namespaces;
  const std::string folder = "/proc/" + std::to_string(pid) + "/ns/";
  if (std::filesystem::equivalent(folder + "net", "/proc/self/ns/net")) {
    throw std::runtime_error("the process has no network of its own");
  }
  if (geteuid() != 0) namespaces.emplace_back(open((folder + "user").c_str(), O_CLOEXEC));
  namespaces.emplace_back(open((folder + "net").c_str(), O_CLOEXEC));
  return namespaces;
}

embed::Process::Options OptionsFor(const Command& command) {
  CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  const auto namespaces = std::make_shared<std::vector<Fd>>(NamespacesOf(command.network_of));
  const auto enter = [namespaces, own_network = command.own_network] {
    if (own_network && !MakeNetwork()) _exit(kExitNoNamespace);
    for (const Fd& fd : *namespaces) {
      if (setns(fd.get(), 0) != 0) _exit(kExitNoNamespace);
    }
  };
  return {command.directory, command.input, enter};
}

}  // namespace

Process::Process(const Command& command) : embed::Process(command.words, OptionsFor(command)) {}

std::string Process::Wait() {
  WaitFor("a process to end", [this] { return !Running(); });
  return ending();
}

void Process::KillAll() {
  if (!Running()) return;
  // While it is stopped it neither starts a child nor reaps one, so its children's ids stay valid.
  kill(pid(), SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid(), &info, WSTOPPED | WEXITED | WNOWAIT);
  const auto children = Children();
  for (const auto& [name, child] : children) kill(child, SIGSTOP);
  for (const auto& [name, child] : children) kill(child, SIGKILL);
  Kill();
  for (const auto& [name, child] : children) waitpid(child, nullptr, 0);
}

std::multimap<std::string, pid_t> Process::Children() const {
  std::multimap<std::string, pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string id = entry.path().filename();
    if (id.find_first_not_of("0123456789") != std::string::npos) continue;
    const std::string status = ReadFile(entry.path() / "status");
    if (status.find("\nPPid:\t" + std::to_string(pid()) + "\n") == std::string::npos) continue;
    const std::string words = ReadFile(entry.path() / "cmdline");
    const std::filesystem::path program = words.substr(0, words.find('\0'));
    children.emplace(program.filename(), std::stoi(id));
  }
  return children;
}

void ReapOrphan(pid_t pid) {
  WaitFor("an orphan to end", [pid] { return waitpid(pid, nullptr, WNOHANG) == pid; });
}

std::string ReadFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  std::array<char, 16384> buffer;
  for (ssize_t count = 0; (count = read(file.get(), buffer.data(), buffer.size())) > 0;) {
    bytes.append(buffer.data(), count);
  }
  return bytes;
}

}  // namespace bulkhead::e2e
