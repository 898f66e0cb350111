// A bad release of whichever program it is started as. The file `fault` beside it says how:
//
//   incompatible  It speaks another ring protocol.
//   silent        It never says anything.
//   unready       It passes every check, and then hangs.
//   failing       It passes every check, and then says that the member cannot go on.
//   crashing      It passes every check, and then crashes on a second thread.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "daemons/applier/store/format.h"
#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/protocol/wire_format.h"
#include "daemons/wal/format.h"
#include "shared/control/daemon.h"
#include "supervisor/upgrade/reexec_resume.h"

namespace bulkhead {
namespace {

constexpr uint64_t kOtherProtocol = 999;

[[noreturn]] void Misbehave(const std::string& fault) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  if (fault == "crashing") std::thread(std::abort).detach();
  for (;;) pause();
}

int Supervisor(const std::string& fault, char** argv) {
  if (const auto resume = supervisor::ReexecResume::Begin(argv)) Misbehave(fault);
  if (fault != "incompatible") return supervisor::RunReexecTrial();
  control::Build build = supervisor::SupervisorBuild();
  build.formats["ring protocol"] = kOtherProtocol;
  std::cout << control::Encode(build);
  return 0;
}

int Main(int argc, char** argv) {
  std::string fault;
  std::ifstream(std::filesystem::read_symlink("/proc/self/exe").replace_filename("fault")) >> fault;
  if (fault == "silent") Misbehave(fault);

  control::Formats formats = {{"log format", wal::kFormatVersion},
                              {"store format", applier::kFormatVersion},
                              {"peer protocol", raft::kPeerProtocolVersion},
                              {"identity format", raft::kIdentityVersion}};
  if (fault == "incompatible") formats["ring protocol"] = kOtherProtocol;
  using enum ipc::Component;
  for (const ipc::Component component : {kRaft, kWal, kApply, kApi}) {
    if (argv[0] != supervisor::ProgramName(component)) continue;
    control::Daemon daemon(argc, argv, component, formats);
    if (fault == "failing") daemon.FailMember(absl::DataLossError("I cannot read these files"));
    Misbehave(fault);
  }
  return Supervisor(fault, argv);
}

}  // namespace
}  // namespace bulkhead

int main(int argc, char** argv) { return bulkhead::Main(argc, argv); }
