// Apart from member.cc, so that a program with a client of its own need not load gRPC.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "bulkhead/member.h"

namespace bulkhead::embed {

std::shared_ptr<grpc::Channel> Member::Connect() const {
  constexpr int kReconnectMillis = 100;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMillis);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMillis);
  return grpc::CreateCustomChannel("ipv4:" + client_port().Address(),
                                   grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace bulkhead::embed
