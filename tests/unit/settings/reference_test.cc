#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

#include "shared/control/protocol.h"
#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flags.h"
#include "supervisor/settings/text_file.h"

namespace bulkhead::supervisor {
namespace {

TEST(FlagTable, HasNoNameVariableOrKeyTwice) {
  std::set<std::string> seen;
  for (const Flag& flag : FlagTable()) {
    EXPECT_TRUE(seen.insert("--" + flag.name).second) << flag.name;
    EXPECT_TRUE(seen.insert(flag.YamlKey()).second) << flag.name;
    EXPECT_TRUE(flag.Variable().empty() || seen.insert(flag.Variable()).second) << flag.name;
    if (flag.support == Flag::Support::kWorks) {
      EXPECT_THAT(HelpText(), testing::HasSubstr("\n  --" + flag.name));
    }
  }
}

// A field that is missing from the control protocol's list would silently keep its default.
TEST(FlagTable, EveryValueInConfigReachesTheDaemons) {
  size_t tried = 0;
  for (const Flag& flag : FlagTable()) {
    // Only the supervisor reads --v2-deprecation, when it adopts an etcd.
    if (!flag.set || !flag.get || flag.name == "v2-deprecation") continue;
    for (const char* value :
         {"true", "false", "7", "77777777", "7s", "a=http://a:1", "http://a:1", "existing",
          "extensive", "debug", "TLS1.3", "AllAlpha=true", "AllAlpha=false"}) {
      Settings sent;
      Warnings ignored;
      if (!flag.set(value, sent, ignored).ok()) continue;
      Settings received = sent;
      received.config = control::Decode<Config>(control::Encode(sent.config)).value();
      EXPECT_EQ(flag.get(received), flag.get(sent))
          << "add --" << flag.name << " to shared/control/protocol.cc";
      ++tried;
    }
  }
  EXPECT_GT(tried, 0U);
}

TEST(FlagTable, IsWhatTheManualSays) {
  const std::string marker =
      "<!-- The rest is generated: BULKHEAD_UPDATE_DOCS=1 build/tests/settings_test -->\n";
  const std::string page = ReadTextFile(CONFIGURATION_PAGE).value();
  ASSERT_NE(page.find(marker), std::string::npos);
  const std::string current = page.substr(0, page.find(marker)) + marker + FlagReference();
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("BULKHEAD_UPDATE_DOCS") != nullptr) std::ofstream(CONFIGURATION_PAGE) << current;
  EXPECT_EQ(ReadTextFile(CONFIGURATION_PAGE).value(), current) << marker;
}

}  // namespace
}  // namespace bulkhead::supervisor
