#pragma once

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <string>
#include <string_view>

namespace bulkhead::frontend {

// For a path such as "/etcdserverpb.KV/Range". Null if the program does not link that service.
inline const google::protobuf::MethodDescriptor* DescriptorOfRpc(std::string_view path) {
  std::string name(path.substr(1));
  std::ranges::replace(name, '/', '.');
  return google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name);
}

}  // namespace bulkhead::frontend
