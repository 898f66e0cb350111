#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace bulkhead::test {

// The seeds that a randomised test runs: 1 to `usual_count`. BULKHEAD_SEED=N runs only that seed,
// and BULKHEAD_SEED_SCALE=N runs N times as many.
std::vector<uint64_t> Seeds(uint64_t usual_count);

// A new directory, removed with all its contents on destruction.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

}  // namespace bulkhead::test

#define ASSERT_OK(expression) ASSERT_EQ(::bulkhead::test::StatusOf(expression), ::absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::bulkhead::test::StatusOf(expression), ::absl::OkStatus())
