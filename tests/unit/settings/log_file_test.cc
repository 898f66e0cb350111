#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "supervisor/log/log_output.h"
#include "tests/support/support.h"

namespace bulkhead::supervisor {
namespace {

using ::testing::ElementsAre;
using ::testing::MatchesRegex;

class LogFile : public testing::Test {
 protected:
  std::string Path(const std::string& name) const { return dir_.path() + "/" + name; }

  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(dir_.path()))
      names.insert(entry.path().filename());
    return names;
  }

  // Compressed or not.
  std::string Content(const std::string& name) const {
    std::string text(2 << 20, '\0');
    gzFile file = gzopen(Path(name).c_str(), "rb");
    text.resize(gzread(file, text.data(), text.size()));
    gzclose(file);
    return text;
  }

  // Writes 4.5 MiB, and returns it.
  std::string Fill(const LogRotation& rotation) const {
    const auto output = OpenLogFile(Path("m.log"), rotation).value();
    std::string all;
    for (int i = 0; i < 450; ++i) {
      const std::string line = absl::StrCat(1000 + i, std::string(10'480, 'x'), "\n");
      EXPECT_OK(output->Write({"api", {}, line}));
      EXPECT_OK(output->Tidy());
      all += line;
    }
    return all;
  }

  test::TempDir dir_;
};

TEST_F(LogFile, RotatesWithoutLosingOrSplittingALine) {
  const std::string written = Fill({.megabytes_max = 1});
  ASSERT_EQ(Names().size(), 5U);
  std::string read;
  for (const std::string& name : Names()) {
    const std::string part = Content(name);
    EXPECT_LE(part.size(), 1U << 20);
    EXPECT_TRUE(part.ends_with('\n'));
    read += part;
  }
  EXPECT_TRUE(read == written);
}

TEST_F(LogFile, KeepsTheNewestCompressed) {
  const std::string written = Fill({.megabytes_max = 1, .backups_max = 2, .compress = true});
  const auto backup = MatchesRegex(R"(m-....-..-..T..-..-..\....\.log\.gz)");
  ASSERT_THAT(Names(), ElementsAre(backup, backup, "m.log"));
  EXPECT_LT(std::filesystem::file_size(Path(*Names().begin())), 100'000U);
  std::string read;
  for (const std::string& name : Names()) read += Content(name);
  EXPECT_GT(read.size(), 2U << 20);
  EXPECT_TRUE(written.ends_with(read));
}

TEST_F(LogFile, DeletesOnlyItsOwnOldFiles) {
  const std::string recent = absl::FormatTime("m-%Y-%m-%dT%H-%M-%E3S.log",
                                              absl::Now() - absl::Hours(47), absl::UTCTimeZone());
  const std::set<std::string> kept = {recent, "m.log", "m-2.log", "n-2001-01-01T00-00-00.000.log",
                                      "m-2001-01-01T00-00-00.000.log.saved"};
  for (const std::string& name : kept) std::ofstream(Path(name)) << "x";
  std::ofstream(Path("m-2001-01-01T00-00-00.000.log")) << "x";
  std::ofstream(Path("m-2002-01-01T00-00-00.000.log.gz")) << "x";
  EXPECT_OK(OpenLogFile(Path("m.log"), LogRotation{.days_max = 2}).value()->Tidy());
  EXPECT_EQ(Names(), kept);
}

TEST_F(LogFile, AppendsAndFollowsAnotherProgramsRotation) {
  std::ofstream(Path("m.log")) << "0\n";
  const auto output = OpenLogFile(Path("m.log"), std::nullopt).value();
  EXPECT_OK(output->Write({"api", {}, "1\n"}));
  std::filesystem::rename(Path("m.log"), Path("m.log.1"));
  EXPECT_OK(output->Write({"api", {}, "2\n"}));
  EXPECT_EQ(Content("m.log.1"), "0\n1\n");
  EXPECT_EQ(Content("m.log"), "2\n");
}

}  // namespace
}  // namespace bulkhead::supervisor
