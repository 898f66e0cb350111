#include "daemons/frontend/services/health_service.h"

#include "daemons/frontend/request/unary.h"
#include "proto/etcd/health.pb.h"

namespace bulkhead::frontend {
namespace {

namespace pb = grpc::health::v1;
using Response = pb::HealthCheckResponse;

Response Report(Response::ServingStatus status) {
  Response response;
  response.set_status(status);
  return response;
}

Response::ServingStatus StatusOf(bool serving) {
  return serving ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace

class HealthService::Watch : public net::CallHandler {
 public:
  Watch(HealthService& service, net::Call& call) : service_(service), call_(call) {}
  ~Watch() override { service_.watches_.erase(this); }

  void OnMessage(std::string_view message) override {
    pb::HealthCheckRequest request;
    if (const absl::Status status = ParseRequest(message, request); !status.ok())
      return call_.Finish(status);
    if (!request.service().empty())
      return call_.Write({Report(Response::SERVICE_UNKNOWN).SerializeAsString()});
    service_.watches_.insert(this);
    OnRoom();
  }

  // A client that is behind gets only the latest status.
  void OnRoom() override {
    const Response::ServingStatus status = StatusOf(service_.IsServing());
    if (status == sent_ || !call_.HasRoom()) return;
    sent_ = status;
    call_.Write({Report(status).SerializeAsString()});
  }

 private:
  HealthService& service_;
  net::Call& call_;
  Response::ServingStatus sent_ = Response::UNKNOWN;
};

HealthService::HealthService(Methods& methods, const MemberState& member) : member_(member) {
  const std::string service = "/grpc.health.v1.Health/";
  AddUnary<pb::HealthCheckRequest>(
      methods, service + "Check",
      [this](Unary& unary, const pb::HealthCheckRequest& request, std::string_view /*bytes*/) {
        if (!request.service().empty()) return absl::NotFoundError("unknown service");
        return unary.Respond(Report(StatusOf(IsServing())));
      });
  AddUnary<pb::HealthListRequest>(
      methods, service + "List",
      [this](Unary& unary, const pb::HealthListRequest& /*request*/, std::string_view /*bytes*/) {
        pb::HealthListResponse response;
        (*response.mutable_statuses())[""] = Report(StatusOf(IsServing()));
        return unary.Respond(response);
      });
  methods.AddStream(service + "Watch", /*request_stream=*/false,
                    [this](net::Call& call) { return std::make_unique<Watch>(*this, call); });
}

std::shared_ptr<void> HealthService::Pause() {
  AddPauses(1);
  return {nullptr, [this](void* /*nothing*/) { AddPauses(-1); }};
}

void HealthService::AddPauses(int change) {
  pauses_ += change;
  TellWatches();
}

void HealthService::TellWatches() {
  for (Watch* watch : watches_) watch->OnRoom();
}

}  // namespace bulkhead::frontend
