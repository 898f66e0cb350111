#include "daemons/applier/memory_budget.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/support/support.h"

namespace bulkhead::applier {
namespace {

TEST(MemoryBudgetTest, TheDefaultFollowsTheLowestLimitAbove) {
  const test::TempDir root;
  const std::string own = root.path() + "/apply";
  std::filesystem::create_directory(own);
  std::ofstream(own + "/memory.max") << "max\n";
  EXPECT_EQ(StoreMemoryBudget(0, own), 256 << 20);
  EXPECT_EQ(StoreMemoryBudget(0, ""), 256 << 20);
  std::ofstream(root.path() + "/memory.max") << (600 << 20) << "\n";
  EXPECT_EQ(StoreMemoryBudget(0, own), 100 << 20);
  EXPECT_EQ(StoreMemoryBudget(500 << 20, own), 500 << 20);
  std::ofstream(own + "/memory.max") << (30 << 20) << "\n";
  EXPECT_EQ(StoreMemoryBudget(0, own), 16 << 20);
}

}  // namespace
}  // namespace bulkhead::applier
