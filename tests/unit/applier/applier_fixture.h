#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/unit/applier/member.h"

namespace bulkhead::applier {

// The fields of a request for every key, in text format.
inline const std::string kAll = R"(key: "\0" range_end: "\0")";

inline std::string NumberedKey(int number) { return "k" + std::to_string(100'000 + number); }

class ApplierTest : public testing::Test, protected Member {
 protected:
  // Puts the first `keys` numbered keys, and finishes the background work.
  void Fill(int keys, size_t value_size) {
    for (int i = 0; i < keys; ++i) Put(NumberedKey(i), std::string(value_size, 'v'));
    Settle();
  }
};

}  // namespace bulkhead::applier
