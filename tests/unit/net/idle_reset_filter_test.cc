#include "shared/net/protocols/idle_reset_filter.h"

#include <gtest/gtest.h>

namespace bulkhead::net {
namespace {

std::string Frame(char type, char stream, const std::string& payload) {
  return std::string{0, 0, static_cast<char>(payload.size()), type, 0, 0, 0, 0, stream} + payload;
}

std::string Reset(char stream) { return Frame(3, stream, {0, 0, 0, 8}); }

TEST(IdleResetFilter, DropsOnlyResetsOfUnopenedStreamsHoweverTheInputIsCut) {
  const std::string start = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(4, 0, "");
  // The DATA frame's payload only looks like a reset. The last two frames are malformed.
  const std::string middle = Frame(1, 3, "headers") + Frame(0, 3, Reset(9)) + Reset(3);
  const std::string end = Reset(0) + Frame(3, 9, "short");
  const std::string input = start + Reset(1) + middle + Reset(5) + Reset(7) + end;
  const std::string expected = start + middle + end;
  for (size_t step = 1; step <= input.size(); ++step) {
    IdleResetFilter filter;
    std::string output;
    for (size_t at = 0; at < input.size(); at += step)
      filter.Feed(input.substr(at, step), [&](std::string_view piece) { output.append(piece); });
    ASSERT_EQ(output, expected) << step;
  }
}

}  // namespace
}  // namespace bulkhead::net
