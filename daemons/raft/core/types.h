#pragma once

#include <cstdint>
#include <string>

#include "shared/base/log.h"

namespace bulkhead::raft {

// Distinct types, so that the compiler refuses a term where an index belongs.
enum class MemberId : uint64_t {};
enum class Term : uint64_t {};
enum class Index : uint64_t {};  // A log's first entry has index 1.

inline constexpr MemberId kNoMember{0};

// The plain number, for rings, protobuf messages and log lines.
constexpr uint64_t Raw(MemberId id) { return static_cast<uint64_t>(id); }
constexpr uint64_t Raw(Term term) { return static_cast<uint64_t>(term); }
constexpr uint64_t Raw(Index index) { return static_cast<uint64_t>(index); }

inline std::string Hex(MemberId id) { return log::Hex(Raw(id)); }

constexpr Term Next(Term term) { return Term{Raw(term) + 1}; }

// Indexes move by, and differ by, counts of entries.
constexpr Index operator+(Index index, uint64_t count) { return Index{Raw(index) + count}; }
constexpr Index operator-(Index index, uint64_t count) { return Index{Raw(index) - count}; }
constexpr uint64_t operator-(Index later, Index earlier) { return Raw(later) - Raw(earlier); }
constexpr Index& operator++(Index& index) { return index = index + 1; }

// Names one entry. Two logs that hold the same EntryId are equal up to it (Log Matching,
// thesis 3.5).
struct EntryId {
  bool operator==(const EntryId&) const = default;

  Index index{};
  Term term{};
};

}  // namespace bulkhead::raft
