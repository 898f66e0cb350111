#include "shared/base/base64.h"

#include <absl/strings/escaping.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/support/support.h"

namespace bulkhead {
namespace {

TEST(Base64, AgreesWithAbseilAtEveryLength) {
  std::mt19937 random(test::Seeds(1).front());
  for (std::string bytes; bytes.size() < 600; bytes += static_cast<char>(random())) {
    std::string text = "before";
    AppendBase64(bytes, text);
    ASSERT_EQ(text, "before" + absl::Base64Escape(bytes));

    text = text.substr(0, text.find('=')).substr(6);
    std::string decoded = "stale";
    ASSERT_TRUE(DecodeBase64(text, decoded));
    ASSERT_EQ(decoded, bytes);
  }
}

TEST(Base64, RefusesAnyOtherCharacterInAnyPlace) {
  std::string bytes;
  for (int code = 0; code < 256; ++code) {
    for (size_t place = 0; place < 7; ++place) {
      std::string text = "AAAAAAA";
      text[place] = static_cast<char>(code);
      EXPECT_EQ(DecodeBase64(text, bytes), absl::ascii_isalnum(code) || code == '+' || code == '/')
          << code << " at " << place;
    }
  }
  EXPECT_FALSE(DecodeBase64("AAAAA", bytes));
}

}  // namespace
}  // namespace bulkhead
