#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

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
