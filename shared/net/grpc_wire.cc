#include "shared/net/grpc_wire.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "shared/base/check.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/net/refusals.h"

namespace bulkhead::net {
namespace {

constexpr size_t kTimeoutDigitsMax = 8;
constexpr Duration kTimeoutMax = std::chrono::hours(365 * 24);
// gRPC's C core refuses more than 8 KiB of metadata.
constexpr size_t kStatusMessageBytesMax = 7 << 10;
constexpr int kGzipWindowBits = MAX_WBITS + 16;
constexpr size_t kInflateStepBytes = 32 << 10;

std::optional<Duration> TimeoutUnit(char letter) {
  switch (letter) {
    case 'H':
      return std::chrono::hours(1);
    case 'M':
      return std::chrono::minutes(1);
    case 'S':
      return std::chrono::seconds(1);
    case 'm':
      return std::chrono::milliseconds(1);
    case 'u':
      return std::chrono::microseconds(1);
    case 'n':
      return std::chrono::nanoseconds(1);
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Duration> ParseTimeout(std::string_view text) {
  if (text.size() < 2 || text.size() > kTimeoutDigitsMax + 1) return std::nullopt;
  const std::optional<Duration> unit = TimeoutUnit(text.back());
  uint32_t count = 0;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the end is given.
  const auto parsed = std::from_chars(text.data(), &text.back(), count);
  if (!unit || parsed.ptr != &text.back()) return std::nullopt;
  return count > kTimeoutMax / *unit ? kTimeoutMax : *unit * count;
}

bool IsGrpcContentType(std::string_view type) {
  constexpr std::string_view kBase = "application/grpc";
  if (!type.starts_with(kBase)) return false;
  return type.size() == kBase.size() || type[kBase.size()] == '+' || type[kBase.size()] == ';';
}

std::string EncodeStatusMessage(std::string_view text) {
  std::string encoded;
  for (size_t i = 0; i < text.size() && encoded.size() < kStatusMessageBytesMax; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    // HTTP/2 forbids a space at either end of a value.
    const bool outer_space = byte == ' ' && (i == 0 || i + 1 == text.size() ||
                                             encoded.size() + 1 == kStatusMessageBytesMax);
    if (byte < ' ' || byte > '~' || byte == '%' || outer_space) {
      absl::StrAppendFormat(&encoded, "%%%02X", byte);
    } else {
      encoded.push_back(text[i]);
    }
  }
  return encoded;
}

absl::StatusOr<std::string> Gunzip(std::string_view compressed, size_t bytes_max) {
  z_stream stream{};
  CHECK(inflateInit2(&stream, kGzipWindowBits) == Z_OK);
  const absl::Cleanup release = [&stream] { inflateEnd(&stream); };
  stream.next_in = reinterpret_cast<const Bytef*>(compressed.data());
  stream.avail_in = compressed.size();

  std::string plain;
  std::array<char, kInflateStepBytes> step;
  for (int result = Z_OK; result != Z_STREAM_END || stream.avail_in > 0;) {
    if (result == Z_STREAM_END) inflateReset(&stream);  // Another gzip member follows.
    stream.avail_out = step.size();
    stream.next_out = reinterpret_cast<Bytef*>(step.data());
    result = inflate(&stream, Z_NO_FLUSH);
    const size_t size = step.size() - stream.avail_out;
    if (size > bytes_max - plain.size()) {
      return Refusal("message", absl::ResourceExhaustedError(absl::StrCat(
                                    "grpc: received message after decompression larger than max ",
                                    bytes_max)));
    }
    plain.append(step.data(), size);
    if (result != Z_OK && result != Z_STREAM_END) {
      return absl::InternalError(
          absl::StrCat("grpc: failed to decompress the received message: ",
                       stream.msg == nullptr ? "unexpected EOF" : stream.msg));
    }
  }
  return plain;
}

std::string Quote(std::string_view text) { return QuoteAscii(text.substr(0, kQuotedBytesMax)); }

absl::Status MessageTooLarge(size_t size, size_t bytes_max) {
  return Refusal("message",
                 absl::ResourceExhaustedError(absl::StrCat(
                     "grpc: received message larger than max (", size, " vs. ", bytes_max, ")")));
}

absl::Status DeadlinePassed() { return absl::DeadlineExceededError("context deadline exceeded"); }

absl::Status Draining() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace bulkhead::net
