#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "bulkhead/port.h"
#include "bulkhead/process.h"

namespace grpc {
class Channel;
}

// Runs Bulkhead on loopback, for a program or its tests. Failures are std::runtime_error. An object
// is for one thread at a time.
namespace bulkhead::embed {

struct Options {
  // find_package(Bulkhead) sets the default to the server that was installed with this library.
#ifdef BULKHEAD_PROGRAM
  std::string program = BULKHEAD_PROGRAM;
#else
  std::string program = "bulkhead";
#endif
  // More of the server's flags, as --name=value. Leave its URLs, and its log on standard error at
  // level info, to this library.
  std::vector<std::string> flags;
  // Where the data is kept, and found again. If empty, it is temporary.
  std::string directory;
  // For starting, and for stopping.
  std::chrono::seconds timeout{60};
};

// One server with its ports and files, across any number of runs. Destroying it stops it.
class Member {
 public:
  // It is a cluster of one unless --initial-cluster is added, and is not started.
  Member(std::string name, const Options& options);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  virtual ~Member();

  const std::string& name() const { return name_; }
  // Its own folder, which holds the data directory.
  const std::string& home() const { return home_.path; }
  std::string DataDir() const { return home() + "/data"; }
  const Port& client_port() const { return *client_port_; }
  const Port& peer_port() const { return *peer_port_; }

  // The command line of the next Start. A later flag beats an earlier one.
  std::vector<std::string>& words() { return words_; }
  void AddFlags(const std::vector<std::string>& flags);

  // Does not wait: a member of a cluster is ready only once a majority runs.
  virtual void Start();
  // Throws, with the end of its log, if the server ends or the time runs out first.
  void WaitUntilReady();
  // Stops it cleanly, handing over any leadership. Throws if it ends in any other way.
  void Stop();
  // As a crash would.
  void Kill();
  bool Running() { return process_ != nullptr && process_->Running(); }
  // Of the latest run.
  std::string Log() const { return process_ != nullptr ? process_->Output() : ""; }

  // A new connection, for the generated stubs. It takes answers of any size.
  std::shared_ptr<grpc::Channel> Connect() const;

 protected:
  // For a subclass that starts the server in its own way.
  std::unique_ptr<Process> process_;

 private:
  struct Home {
    Home(const std::string& directory, const std::string& name);
    ~Home();

    const bool temporary;
    std::string path;
  };

  void ReservePorts();
  [[noreturn]] void Fail(const std::string& what) const;

  const std::string name_;
  const std::chrono::seconds timeout_;
  const Home home_;
  std::unique_ptr<Port> client_port_;
  std::unique_ptr<Port> peer_port_;
  std::vector<std::string> words_;
};

// The flag that makes these members one cluster.
std::string InitialClusterFlag(const std::vector<const Member*>& members);

}  // namespace bulkhead::embed
