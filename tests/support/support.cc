#include "tests/support/support.h"

#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "shared/base/check.h"

namespace bulkhead::test {

std::vector<uint64_t> Seeds(uint64_t usual_count) {
  if (const char* seed = std::getenv("BULKHEAD_SEED")) return {std::stoull(seed)};
  const char* scale = std::getenv("BULKHEAD_SEED_SCALE");
  std::vector<uint64_t> seeds(usual_count * (scale != nullptr ? std::stoull(scale) : 1));
  std::iota(seeds.begin(), seeds.end(), 1);
  return seeds;
}

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / "bulkhead-test-XXXXXX") {
  CHECK(mkdtemp(path_.data()) != nullptr);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace bulkhead::test
