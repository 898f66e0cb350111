// Runs every fuzz target on its seeds, and on seeded mutations of them.

#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "shared/base/log.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/support.h"

namespace bulkhead::fuzz {
namespace {

constexpr int kInputsPerSeed = 400;

class Mutator {
 public:
  Mutator(uint64_t seed, const std::vector<std::string>& corpus) : random_(seed), corpus_(corpus) {}

  std::string Next() {
    std::string input = corpus_[Below(corpus_.size())];
    for (size_t changes = size_t{1} << Below(4); changes > 0; --changes) Change(input);
    return input;
  }

 private:
  size_t Below(size_t count) { return random_() % count; }

  void Change(std::string& input) {
    constexpr std::array<std::string_view, 5> kEdges = {std::string_view("\0", 1), "\x01", "\x7f",
                                                        "\xff\xff\xff\xff",
                                                        "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"};
    const size_t at = Below(input.size() + 1);
    const std::string& other = corpus_[Below(corpus_.size())];
    switch (Below(6)) {
      case 0:
        input.replace(at, 1, 1, static_cast<char>(random_()));
        break;
      case 1:
        input.replace(at, 1, 1, static_cast<char>(input[at] + (Below(2) == 0 ? 1 : -1)));
        break;
      case 2:
        input.replace(at, 1, kEdges[Below(kEdges.size())]);
        break;
      case 3:
        input.erase(at, 1 + Below(16));
        break;
      case 4:
        input.insert(at, other, Below(other.size() + 1), Below(64));
        break;
      default:
        input.replace(at, std::string::npos, other, Below(other.size() + 1));
    }
  }

  std::mt19937_64 random_;
  const std::vector<std::string>& corpus_;
};

class FuzzTest : public testing::TestWithParam<std::string> {};

TEST_P(FuzzTest, HoldsForItsSeedsAndTheirMutations) {
  log::SetSink(log::Level::kFatal, [](const log::Record&) {});
  for (const Target* target : Targets()) {
    if (target->name != GetParam()) continue;
    const std::vector<std::string> corpus = target->seeds();
    ASSERT_FALSE(corpus.empty());
    target->run({});
    for (const std::string& input : corpus) target->run(input);
    for (const uint64_t seed : test::Seeds(5)) {
      // A failure ends the process, so the seed is named beforehand.
      (void)std::fprintf(stderr, "BULKHEAD_SEED=%s\n", std::to_string(seed).c_str());
      Mutator mutator(seed, corpus);
      for (int i = 0; i < kInputsPerSeed; ++i) target->run(mutator.Next());
    }
  }
}

std::vector<std::string> Names() {
  std::vector<std::string> names;
  for (const Target* target : Targets()) names.emplace_back(target->name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Targets, FuzzTest, testing::ValuesIn(Names()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace bulkhead::fuzz
