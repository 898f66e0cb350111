#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shared/loop/event_loop.h"
#include "shared/tls/files.h"

namespace bulkhead::tls {

// Refreshes loaded files on a thread of its own, so that a slow disk holds up nobody, and exports
// their certificates' expiry as a metric.
class Watcher {
 public:
  // Runs on the loop after a change has been installed, with Files::replaced().
  using OnInstalled = std::function<void(const std::vector<std::string>& replaced)>;

  // `prepare`, if set, gets each change. `upkeep`, if set, runs on the thread about once a minute,
  // and must own whatever it uses.
  Watcher(EventLoop& loop, Files files, Prepare prepare, OnInstalled on_installed,
          std::function<void()> upkeep = nullptr);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  // Does not wait for the thread.
  ~Watcher();

  const Material& material() const { return material_; }

 private:
  struct Shared;
  struct Change;

  static void Watch(const std::shared_ptr<Shared>& shared, Files& files, const Prepare& prepare,
                    const std::function<void()>& upkeep);
  void Apply(Change& change);
  void Export(std::vector<Files::Expiry> expiries) const;

  EventLoop& loop_;
  Material material_;
  OnInstalled on_installed_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace bulkhead::tls
