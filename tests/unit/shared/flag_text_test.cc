#include "shared/base/flag_text.h"

#include <gmock/gmock.h>

#include "shared/base/quote.h"

namespace bulkhead {
namespace {

using namespace std::chrono_literals;

TEST(FlagText, ThePrefixOfAnIntegerChoosesItsBase) {
  for (const char* text : {"15", "+15", "0xf", "0XF", "017", "0o17", "0b1111"}) {
    int64_t value = 0;
    EXPECT_TRUE(ParseInteger(text, 0, value)) << text;
    EXPECT_EQ(value, 15) << text;
  }
  for (const char* text : {"", "0x", "018", "+-1", "--1", "0x-1", "1 ", "9223372036854775808"}) {
    int64_t value = 0;
    EXPECT_FALSE(ParseInteger(text, 0, value)) << text;
  }
  uint64_t id = 0;
  EXPECT_FALSE(ParseInteger("-1", 16, id));
  EXPECT_TRUE(ParseInteger("ffffffffffffffff", 16, id));
  EXPECT_EQ(id, UINT64_MAX);
}

TEST(FlagText, DurationsAreGos) {
  EXPECT_EQ(ParseDurationUpTo("1h30m", 2h), 90min);
  EXPECT_EQ(ParseDurationUpTo("5\u00b5s", 2h), 5us);
  EXPECT_EQ(ParseDurationUpTo("2h", 2h), 2h);
  for (const char* text : {"", "5", "-1s", "2h1ns", "inf"})
    EXPECT_EQ(ParseDurationUpTo(text, 2h), std::nullopt) << text;
  EXPECT_EQ(FormatDuration(90min), "1h30m");
}

TEST(FlagText, ListsLoseSpacesAndEmptyItems) {
  EXPECT_THAT(SplitList(" a ,, b c, "), testing::ElementsAre("a", "b c"));
}

TEST(FlagText, OnlyABareAddressGetsAScheme) {
  EXPECT_EQ(WithScheme("a:1", false), "http://a:1");
  EXPECT_EQ(WithScheme("a:1", true), "https://a:1");
  EXPECT_EQ(WithScheme("http://a:1", true), "http://a:1");
  EXPECT_EQ(WithScheme("unix:a", true), "unix:a");
}

TEST(Quoting, KeepsTextOnOneLine) {
  EXPECT_EQ(Quote("\u00e9\"\n\x1b"), "\"\u00e9\\\"\\n\\x1b\"");
  EXPECT_EQ(QuoteAscii("\u00e9"), R"("\xc3\xa9")");
}

}  // namespace
}  // namespace bulkhead
