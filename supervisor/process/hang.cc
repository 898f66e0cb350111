#include "supervisor/process/hang.h"

#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

namespace bulkhead::supervisor {
namespace {

bool IsIdleCall(int64_t number) {
#ifdef SYS_epoll_wait  // ARM64 has only the newer two.
  if (number == SYS_epoll_wait || number == SYS_poll) return true;
#endif
  return number == SYS_futex || number == SYS_epoll_pwait || number == SYS_ppoll;
}

void AddThread(const std::filesystem::path& thread, bool is_main, Activity& activity) {
  std::string line;
  std::getline(std::ifstream(thread / "stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  if (!(fields >> state)) return;  // The thread has just ended.
  activity.stopped |= state == 'T';
  activity.held |= state == 'D' || state == 't';

  // If the file cannot be read, assume that the thread is working.
  int64_t call = -1;
  activity.occupied |= !(std::ifstream(thread / "syscall") >> call) || !IsIdleCall(call);

  if (!is_main) return;
  constexpr int kFieldsBeforeUserTime = 10;
  for (int i = 0; i < kFieldsBeforeUserTime; ++i) fields >> line;
  uint64_t user = 0;
  uint64_t system = 0;
  fields >> user >> system;
  activity.main_thread_ticks = user + system;
}

}  // namespace

Activity ReadActivity(pid_t pid) {
  const std::string id = std::to_string(pid);
  Activity activity;
  std::error_code error;
  for (std::filesystem::directory_iterator thread("/proc/" + id + "/task", error), end;
       !error && thread != end; thread.increment(error)) {
    AddThread(thread->path(), thread->path().filename() == id, activity);
  }
  return activity;
}

bool HangDetector::OnSilence(ipc::Component component, const Activity& activity) {
  const bool worked =
      std::exchange(ticks_, activity.main_thread_ticks) != activity.main_thread_ticks;
  // The WAL writer and the applier may rightly spend any time on one step: a sync, or a delete of
  // millions of keys that a restart would only begin again. Raft and a front end never block.
  const bool may_be_slow = component == ipc::Component::kWal || component == ipc::Component::kApply;
  const bool excused = activity.held || (may_be_slow && (activity.occupied || worked));
  strikes_ = excused && !activity.stopped ? 0 : strikes_ + 1;
  return strikes_ >= kChecksPerTimeout;
}

}  // namespace bulkhead::supervisor
