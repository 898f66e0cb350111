#pragma once

#include <string>
#include <string_view>

struct ssl_st;

namespace bulkhead::tls {

// Lends OpenSSL the caller's buffers in place of a socket, so that an idle connection holds none.
// Set them before each call that may read or write.
struct LentBuffers {
  // This object must stay where it is for as long as `ssl` is used.
  void Attach(ssl_st* ssl);

  std::string_view input;
  std::string* out = nullptr;
};

}  // namespace bulkhead::tls
