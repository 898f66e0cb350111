#include "bulkhead/member.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace bulkhead::embed {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShownLogBytes = 2048;
constexpr int kPortsFileVersion = 1;

bool WaitFor(std::chrono::seconds timeout, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace

Member::Home::Home(const std::string& directory, const std::string& name)
    : temporary(directory.empty()),
      path(temporary ? fs::temp_directory_path() / "bulkhead-XXXXXX"
                     : fs::absolute(directory) / name) {
  if (!temporary) {
    fs::create_directories(path);
  } else if (mkdtemp(path.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make " + path);
  }
}

Member::Home::~Home() {
  std::error_code ignored;
  if (temporary) fs::remove_all(path, ignored);
}

Member::Member(std::string name, const Options& options)
    : name_(std::move(name)), timeout_(options.timeout), home_(options.directory, name_) {
  ReservePorts();
  words_ = {options.program,
            "--name=" + name_,
            "--data-dir=" + DataDir(),
            "--listen-client-urls=" + client_port().Url(),
            "--advertise-client-urls=" + client_port().Url(),
            "--listen-peer-urls=" + peer_port().Url(),
            "--initial-advertise-peer-urls=" + peer_port().Url(),
            InitialClusterFlag({this})};
  AddFlags(options.flags);
}

Member::~Member() {
  if (!Running()) return;
  process_->Signal(SIGTERM);
  WaitFor(timeout_, [this] { return !Running(); });
  process_.reset();  // Before its files go.
}

// The other members remember where this one was, so kept data keeps its ports.
void Member::ReservePorts() {
  const std::string file = home() + "/ports";
  int version = 0;
  uint16_t client = 0;
  uint16_t peer = 0;
  std::ifstream kept(file);
  if (kept && !(kept >> version >> client >> peer && version == kPortsFileVersion)) {
    throw std::runtime_error(file + " is damaged, or from a later release");
  }
  client_port_ = std::make_unique<Port>(client);
  peer_port_ = std::make_unique<Port>(peer);
  if (home_.temporary || version != 0) return;
  std::ofstream out(file + ".new");
  out << kPortsFileVersion << ' ' << client_port_->number() << ' ' << peer_port_->number() << '\n';
  if (!out.flush()) throw std::runtime_error("cannot write " + file);
  fs::rename(file + ".new", file);
}

void Member::AddFlags(const std::vector<std::string>& flags) {
  words_.insert(words_.end(), flags.begin(), flags.end());
}

void Member::Start() {
  if (Running()) throw std::runtime_error(name_ + " is running already");
  process_ = std::make_unique<Process>(words_, Process::Options{});
}

void Member::WaitUntilReady() {
  if (process_ == nullptr) Fail("has not been started");
  const bool ready = WaitFor(timeout_, [this] {
    if (!Running()) Fail("(" + words_.front() + ") ended with " + process_->ending());
    return Log().find("ready to serve client requests") != std::string::npos;
  });
  if (!ready) Fail("was not ready in time");
}

void Member::Stop() {
  if (process_ == nullptr) return;
  process_->Signal(SIGTERM);
  if (!WaitFor(timeout_, [this] { return !Running(); })) Fail("did not stop in time");
  const std::string& ending = process_->ending();
  if (ending != "signal " + std::to_string(SIGTERM) && ending != Process::kUnknownEnding) {
    Fail("ended with " + ending);
  }
}

void Member::Kill() {
  if (process_ != nullptr) process_->Kill();
}

void Member::Fail(const std::string& what) const {
  const std::string log = Log();
  throw std::runtime_error(name_ + " " + what + "\n" +
                           log.substr(log.size() - std::min(log.size(), kShownLogBytes)));
}

std::string InitialClusterFlag(const std::vector<const Member*>& members) {
  std::string flag = "--initial-cluster=";
  for (const Member* member : members) {
    flag +=
        (member == members.front() ? "" : ",") + member->name() + "=" + member->peer_port().Url();
  }
  return flag;
}

}  // namespace bulkhead::embed
