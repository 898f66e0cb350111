#pragma once

#include <ostream>

#include "daemons/raft/core/types.h"

// Literals for Raft's types, and their values in a failed expectation.
namespace bulkhead::raft {

constexpr MemberId operator""_id(unsigned long long value) { return MemberId{value}; }
constexpr Term operator""_term(unsigned long long value) { return Term{value}; }
constexpr Index operator""_index(unsigned long long value) { return Index{value}; }

inline void PrintTo(MemberId id, std::ostream* out) { *out << "member " << Raw(id); }
inline void PrintTo(Term term, std::ostream* out) { *out << "term " << Raw(term); }
inline void PrintTo(Index index, std::ostream* out) { *out << "index " << Raw(index); }

}  // namespace bulkhead::raft
