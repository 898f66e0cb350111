#include "daemons/frontend/backend/reply.h"

#include <array>
#include <utility>

#include "shared/api/auth_errors.h"
#include "shared/api/errors.h"
#include "shared/base/status.h"

namespace bulkhead::frontend {
namespace {

constexpr auto kCauses = std::to_array<std::pair<errors::Error, Cause>>({
    {errors::kTooManyRequests, Cause::kOverloaded},
    {errors::kUserEmpty, Cause::kNoUser},
    {errors::kInvalidAuthToken, Cause::kInvalidToken},
    {errors::kAuthOldRevision, Cause::kStaleAuth},
});

}  // namespace

Reply ReadError(const ipc::Result& result, std::string_view text) {
  const auto code =
      result.code == 0 ? errors::Code::kUnknown : static_cast<errors::Code>(result.code);
  Reply reply{.status = {code, ToAbsl(text)}};
  for (const auto& [error, cause] : kCauses) {
    if (code == error.code && text == error.text) reply.cause = cause;
  }
  return reply;
}

}  // namespace bulkhead::frontend
