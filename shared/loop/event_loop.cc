#include "shared/loop/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "shared/base/check.h"

namespace bulkhead {
namespace {

constexpr int kEventsPerTurnMax = 256;
constexpr int64_t kSleepMillisMax = 60'000;

}  // namespace

EventLoop::EventLoop()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)), posted_bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  CHECK(epoll_.valid() && posted_bell_.valid());
  // Edge-triggered, every write wakes us and the counter never needs reading.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = posted_bell_.get()}};
  CHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, posted_bell_.get(), &event) == 0);
}

void EventLoop::Run() {
  while (!stopping_) Turn();
  stopping_ = false;
}

void EventLoop::Watch(int fd, uint32_t epoll_events, FdHandler* handler) {
  if (handlers_.size() <= static_cast<size_t>(fd)) handlers_.resize(fd + 1);
  epoll_event event{.events = epoll_events, .data = {.fd = fd}};
  const int operation = handlers_[fd] == nullptr ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  CHECK(epoll_ctl(epoll_.get(), operation, fd, &event) == 0);
  handlers_[fd] = handler;
}

void EventLoop::Unwatch(int fd) {
  if (static_cast<size_t>(fd) >= handlers_.size() || handlers_[fd] == nullptr) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  handlers_[fd] = nullptr;
  unwatched_.push_back(fd);
}

void EventLoop::AddPoller(Poller* poller) { pollers_.push_back(poller); }

void EventLoop::RemovePoller(Poller* poller) {
  std::replace(pollers_.begin(), pollers_.end(), poller, static_cast<Poller*>(nullptr));
}

void EventLoop::Post(std::function<void()> work) {
  const std::lock_guard lock(posted_mutex_);
  if (posted_.empty()) eventfd_write(posted_bell_.get(), 1);
  posted_.push_back(std::move(work));
}

void EventLoop::Turn() {
  std::erase(pollers_, nullptr);
  unwatched_.clear();
  std::array<epoll_event, kEventsPerTurnMax> events;
  const int ready = epoll_wait(epoll_.get(), events.data(), events.size(), SleepMillis());
  CHECK(ready >= 0 || errno == EINTR);
  now_ = Clock::now();
  for (Poller* poller : pollers_) poller->Awake();

  for (int i = 0; i < ready; ++i) {
    const int fd = events[i].data.fd;
    if (fd == posted_bell_.get()) {
      TakePosted();
    } else if (std::find(unwatched_.begin(), unwatched_.end(), fd) == unwatched_.end()) {
      // The search keeps a closed descriptor's events from a new one with the same number.
      handlers_[fd]->OnReady(events[i].events);
    }
  }
  // By index, because a poller's work may add another.
  for (size_t i = 0; i < pollers_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    if (pollers_[i] != nullptr) pollers_[i]->Poll();
  }
  FireTimers();
  RunDeferred();
  for (const auto& hook : turn_end_hooks_) hook();
  RunDeferred();
  for (Poller* poller : pollers_) {
    if (poller != nullptr) poller->Flush();
  }
}

int EventLoop::SleepMillis() {
  if (std::exchange(stay_awake_, false) || !deferred_.empty()) return 0;
  for (Poller* poller : pollers_) {
    if (!poller->PrepareToSleep()) return 0;
  }
  if (timers_.empty()) return -1;
  const auto wait =
      std::chrono::ceil<std::chrono::milliseconds>(timers_.begin()->first - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(wait.count(), 0, kSleepMillisMax));
}

void EventLoop::TakePosted() {
  const std::lock_guard lock(posted_mutex_);
  for (auto& work : posted_) deferred_.push_back(std::move(work));
  posted_.clear();
}

ReadWatch::ReadWatch(EventLoop& loop, int fd, std::function<void()> callback)
    : loop_(loop), fd_(fd), callback_(std::move(callback)) {
  loop_.Watch(fd_, EPOLLIN, this);
}

}  // namespace bulkhead
