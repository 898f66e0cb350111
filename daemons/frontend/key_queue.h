#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "daemons/frontend/local_call.h"
#include "daemons/frontend/unary.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"

// What Lock and Election share. Contenders for a name each put a key under "<name>/", attached to
// their lease, and the key that was created first holds it.
namespace bulkhead::frontend {

inline constexpr std::string_view kRangePath = "/etcdserverpb.KV/Range";
inline constexpr std::string_view kTxnPath = "/etcdserverpb.KV/Txn";

// The one key of the queue that is first (ASCEND) or last (DESCEND) by creation.
etcdserverpb::RangeRequest EndOfQueue(const std::string& name,
                                      etcdserverpb::RangeRequest::SortOrder order);
// A transaction that succeeds if `key` was created at `revision`; at 0, if it does not exist.
etcdserverpb::TxnRequest IfCreatedAt(const std::string& key, int64_t revision);

// A call that is served by a series of local calls, one at a time.
class Recipe : public net::CallHandler {
 public:
  Recipe(DetachedCalls& detached, net::Call& call)
      : detached_(detached),
        call_(call),
        credentials_(call),
        place_(detached.methods().backend().waiters(), call.account(), &Client::waiters) {}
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

  // Gives `next` each batch of events, or of none if the revision has been compacted.
  void Watch(const std::string& key, const std::string& range_end, int64_t start_revision,
             std::function<void(etcdserverpb::WatchResponse&)> next);

  // Gives `next` the lease, having granted one if it is 0.
  void WithLease(int64_t lease, std::function<void(int64_t)> next);

  // Joins the queue for `name`, or keeps the place that this lease has there. `next` gets the
  // transaction's response, whose last op read the head of the queue.
  void Enqueue(const std::string& name, int64_t lease, const std::string& value,
               std::function<void(etcdserverpb::TxnResponse&)> next);
  // Waits for every earlier key to go. `next` gets a read of our own key; if that has gone too,
  // the call fails with `gone`.
  void AwaitTurn(const char* gone, std::function<void(etcdserverpb::RangeResponse&)> next);
  const std::string& key() const { return key_; }
  int64_t create_revision() const { return create_revision_; }

  // Sends one message of a stream, and takes no further step until the client has room.
  void Emit(const google::protobuf::MessageLite& response);
  void Respond(const google::protobuf::MessageLite& response);
  // etcd passes on the text of an inner error, but not its code.
  void Fail(std::string_view text);

  void OnRoom() override;

 protected:
  net::Call& call() const { return call_; }

 private:
  void Call(std::string_view path, const google::protobuf::MessageLite& request,
            std::function<void(std::string_view)> next);

  DetachedCalls& detached_;
  net::Call& call_;
  const Credentials credentials_;
  Holding place_;
  std::optional<LocalCall> step_;
  std::string name_;
  std::string key_;
  int64_t create_revision_ = 0;  // Of our key, while it is ours to remove.
};

// A factory for calls that `start(recipe, request)` serves. The request lasts as long as the call.
template <typename Message>
Methods::Factory RecipeFactory(DetachedCalls& detached, void (*start)(Recipe&, const Message&)) {
  // A request is kept, with a few copies of its name, for as long as its call waits.
  static constexpr size_t kCopies = 4;
  class Handler : public Recipe {
   public:
    Handler(DetachedCalls& detached, net::Call& call, void (*start)(Recipe&, const Message&))
        : Recipe(detached, call), start_(start), kept_(call.account()) {}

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
    KeptRequest kept_;
  };
  return [&detached, start](net::Call& call) {
    return std::make_unique<Handler>(detached, call, start);
  };
}

}  // namespace bulkhead::frontend
