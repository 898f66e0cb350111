#include "tests/unit/net/test_methods.h"

#include "shared/base/status.h"

namespace bulkhead::test {
namespace {

class Handler final : public net::CallHandler {
 public:
  Handler(TestMethods& methods, net::Call& call, std::string_view name)
      : methods_(methods), call_(call), name_(name) {
    methods_.calls.insert(&call_);
    ++methods_.live;
    ++methods_.started;
  }

  ~Handler() override {
    call_.Write({"a write during destruction is ignored"});
    methods_.calls.erase(&call_);
    --methods_.live;
  }

  void OnMessage(std::string_view message) override {
    ++methods_.messages;
    if (name_ == "Echo") {
      call_.Write({message.substr(0, message.size() / 2), message.substr(message.size() / 2)});
    } else if (name_ == "Metadata") {
      call_.Write({call_.Metadata(message).value_or("(absent)")});
    } else if (name_ == "Fail") {
      call_.Finish(absl::NotFoundError(ToAbsl(message)));
    } else if (name_ == "Flood") {
      remaining_ = std::stoi(std::string(message));
      OnRoom();
    } else if (name_ == "Pieces") {
      call_.BeginMessage(3 * message.size());
      for (int i = message == "cut" ? 1 : 0; i < 3; ++i) call_.WritePart(message);
    } else if (name_ == "Half" && message.size() == 1) {
      call_.Finish(absl::Status(static_cast<absl::StatusCode>(message[0]), ""));
    } else if (name_ == "Half") {
      call_.BeginMessage(2 * message.size());
      call_.WritePart(message);
    } else if (name_ == "Chat") {
      call_.Write({message});
      call_.PauseReading(message == "pause");
    }
  }

  void OnHalfClose() override {
    if (name_ != "Hang" && name_ != "Flood") call_.Finish({});
  }

  void OnRoom() override {
    for (; remaining_ > 0 && call_.HasRoom(); --remaining_) {
      call_.Write({std::string(TestMethods::kFloodBytes, 'f')});
      ++methods_.flooded;
    }
    if (remaining_ == 0) call_.Finish({});
  }

 private:
  TestMethods& methods_;
  net::Call& call_;
  std::string_view name_;
  int remaining_ = 0;
};

}  // namespace

net::MethodTable TestMethods::Table() {
  net::MethodTable table;
  for (const std::string_view name :
       {"Echo", "Metadata", "Fail", "Hang", "Flood", "Pieces", "Half", "Chat"}) {
    table["/t.T/" + std::string(name)] = {.request_stream = name == "Chat" || name == "Half",
                                          .start = [this, name](net::Call& call) {
                                            return std::make_unique<Handler>(*this, call, name);
                                          }};
  }
  return table;
}

void TestMethods::ResumeAll() {
  for (net::Call* call : calls) call->PauseReading(false);
}

}  // namespace bulkhead::test
