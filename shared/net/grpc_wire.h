#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/time.h"

// The encodings of gRPC over HTTP/2, and the texts that clients know from grpc-go.
namespace bulkhead::net {

// Before each message: whether it is compressed, and its size in four big-endian bytes.
inline constexpr size_t kMessagePrefixBytes = 5;

inline std::array<char, kMessagePrefixBytes> MessagePrefix(size_t size) {
  return {0, static_cast<char>(size >> 24), static_cast<char>(size >> 16),
          static_cast<char>(size >> 8), static_cast<char>(size)};
}

inline size_t MessageSize(std::string_view prefix) {
  size_t size = 0;
  for (size_t i = 1; i < kMessagePrefixBytes; ++i) {
    size = size << 8 | static_cast<uint8_t>(prefix[i]);
  }
  return size;
}

// A grpc-timeout value, such as "5S". Anything over a year is a year.
std::optional<Duration> ParseTimeout(std::string_view text);

bool IsGrpcContentType(std::string_view type);

// A grpc-message value. A text too long for a client's header limit is cut.
std::string EncodeStatusMessage(std::string_view text);

// Fails rather than return more than `bytes_max`.
absl::StatusOr<std::string> Gunzip(std::string_view compressed, size_t bytes_max);

// The text in double quotes, with escapes. A long one is cut.
std::string Quote(std::string_view text);
inline constexpr size_t kQuotedBytesMax = 256;

absl::Status MessageTooLarge(size_t size, size_t bytes_max);
absl::Status DeadlinePassed();
absl::Status Draining();

}  // namespace bulkhead::net
