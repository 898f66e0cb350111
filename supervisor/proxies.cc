#include "supervisor/proxies.h"

#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <string>
#include <system_error>

#include "shared/base/fd.h"

namespace bulkhead::supervisor {

int ExecProxy(char** argv) {
  std::error_code error;
  std::string path =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("bulkhead-proxy");
  if (error) {
    std::cerr << "bulkhead: cannot read /proc/self/exe: " << error.message() << '\n';
    return 1;
  }
  argv[0] = path.data();
  execv(path.c_str(), argv);
  const absl::Status failure = ErrnoError("cannot run " + path);
  std::cerr << "bulkhead: " << failure.message() << '\n';
  return 1;
}

}  // namespace bulkhead::supervisor
