#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "shared/ipc/messages.h"

namespace bulkhead::frontend {

// Why Raft or the applier refused a request, in the cases that the front end acts on. A request
// that was refused for any of these causes has had no effect.
enum class Cause : uint8_t {
  kOther,         // Also for success, and for every error that the front end makes itself.
  kOverloaded,    // A queue was full.
  kNoUser,        // Auth is on, and the request named no user.
  kInvalidToken,  // Auth is on, and the request's token is not valid.
  kStaleAuth,     // Users, roles or passwords have changed since the caller was identified.
};

// What came back for a request. `bytes` lasts until the receiver returns.
struct Reply {
  absl::Status status;  // For the client. Decide by `cause` or the code, never by the text.
  Cause cause = Cause::kOther;
  ipc::Result::Kind kind = ipc::Result::kError;
  std::string_view bytes;
  uint64_t whole_size = 0;  // The size of the response that a kPart belongs to.
  bool is_last = true;
};

// Translates a Result of kind kError. This is the only place that recognises an error by its text.
// A Result carries just a gRPC code and etcd's text, and must stay so, because daemons of different
// releases meet during a reload. The texts are as stable as codes, since etcd's clients match them.
Reply ReadError(const ipc::Result& result, std::string_view text);

}  // namespace bulkhead::frontend
