#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "daemons/frontend/request/local_call.h"
#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/key_cleaner.h"
#include "daemons/frontend/services/queue_keys.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"

// What Lock and Election share.
namespace bulkhead::frontend {

inline constexpr std::string_view kRangePath = "/etcdserverpb.KV/Range";
inline constexpr std::string_view kTxnPath = "/etcdserverpb.KV/Txn";

// A Lock or Election call. As in etcd, each is a "recipe": a series of ordinary KV, Watch and Lease
// calls, made one at a time as LocalCalls. queue_keys.h describes the keys.
class Recipe : public net::CallHandler {
 public:
  Recipe(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters, net::Call& call)
      : methods_(methods),
        key_cleaner_(key_cleaner),
        call_(call),
        credentials_(call),
        waiter_(waiters, call.account(), &ConnectionState::waiters) {}
  // Leaves the queue, unless the client has been told that it holds the name.
  ~Recipe() override;

  template <typename Response>
  void Ask(std::string_view path, const google::protobuf::MessageLite& request,
           std::function<void(Response&)> next) {
    Call(path, request, [next = std::move(next)](std::string_view bytes) {
      Response response;
      CHECK(ParseMessage(bytes, response));
      next(response);
    });
  }

  // Gives `next` each response that has events, or that cancels the watch because its revision was
  // compacted.
  void Watch(const std::string& key, const std::string& range_end, int64_t start_revision,
             std::function<void(etcdserverpb::WatchResponse&)> next);

  // Gives `next` the lease, having granted one if it is 0.
  void WithLease(int64_t lease, std::function<void(int64_t)> next);

  // Joins the queue for `name`, or keeps the place that this lease has there. Calls `granted`
  // when every earlier key has gone. If our own key goes first, the call fails with `gone`.
  // `value` is null or lasts as long as the call, and also replaces the value of a key that exists.
  void Contend(const std::string& name, int64_t lease, const std::string* value, const char* gone,
               std::function<void(const etcdserverpb::ResponseHeader&)> granted);
  // The header of the transaction that joined the queue.
  const etcdserverpb::ResponseHeader& joined() const { return joined_; }
  const std::string& key() const { return key_; }
  int64_t create_revision() const { return create_revision_; }

  // Sends one message of a stream, and takes no further step until the client has room.
  void Emit(const google::protobuf::MessageLite& response);
  void Respond(const google::protobuf::MessageLite& response);
  // Ends the call with UNKNOWN. etcd passes on the text of an inner error, but not its code.
  void Fail(std::string_view text);

  void OnRoom() override;

 protected:
  net::Call& call() const { return call_; }

 private:
  void Call(std::string_view path, const google::protobuf::MessageLite& request,
            std::function<void(std::string_view)> next, InDoubtHandler on_in_doubt = nullptr);
  // Makes a transaction that writes our key if it succeeds.
  void Write(const etcdserverpb::TxnRequest& txn,
             std::function<void(etcdserverpb::TxnResponse&)> next);
  void Enqueue();
  void OnEnqueued(const etcdserverpb::TxnResponse& response);
  // Rewrites a key that an earlier call with the same lease created, so that the earlier call's
  // removal spares it.
  void Claim(std::function<void(const etcdserverpb::ResponseHeader&)> next);
  void AwaitTurn();
  void OnFirst(const etcdserverpb::ResponseHeader& header);
  void OnKeyGone();
  KeyCleaner::Place place() const { return {name_, lease_}; }

  Methods& methods_;
  KeyCleaner& key_cleaner_;
  net::Call& call_;
  const Credentials credentials_;
  PoolShare waiter_;
  std::optional<LocalCall> step_;

  std::string name_;
  const std::string* value_ = nullptr;
  int64_t lease_ = 0;
  const char* gone_ = nullptr;
  std::function<void(const etcdserverpb::ResponseHeader&)> granted_;
  std::string key_;
  std::optional<KeyCleaner::Backup> backup_;
  etcdserverpb::ResponseHeader joined_;
  int64_t create_revision_ = 0;
  int64_t written_at_ = 0;  // The revision at which this call last wrote the key, or 0.
  // Whether the key must go if the call gives up. False if the key was already first when this call
  // found it, because an earlier call may hold the lock.
  bool must_remove_key_ = false;
  bool writing_ = false;
};

// A factory for calls that `start(recipe, request)` serves. The request lasts as long as the call.
template <typename Message>
HandlerFactory RecipeFactory(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters,
                             void (*start)(Recipe&, const Message&)) {
  // A request is kept, with a few copies of its name, for as long as its call waits.
  static constexpr size_t kCopies = 4;
  class Handler : public Recipe {
   public:
    Handler(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters, net::Call& call,
            void (*start)(Recipe&, const Message&))
        : Recipe(methods, key_cleaner, waiters, call), start_(start), kept_(call.account()) {}

    void OnMessage(std::string_view bytes) override {
      if (const absl::Status status = ParseRequest(bytes, request_); !status.ok())
        return call().Finish(status);
      if (const absl::Status status = kept_.Set(kCopies * bytes.size()); !status.ok())
        return call().Finish(status);
      start_(*this, request_);
    }

   private:
    void (*start_)(Recipe&, const Message&);
    Message request_;
    RequestCharge kept_;
  };
  return [&methods, &key_cleaner, &waiters, start](net::Call& call) {
    return std::make_unique<Handler>(methods, key_cleaner, waiters, call, start);
  };
}

}  // namespace bulkhead::frontend
