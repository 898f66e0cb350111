#include "tests/fuzz/fuzz.h"

#include <algorithm>

#include "shared/base/wire.h"

namespace bulkhead::fuzz {
namespace {

// A mark ends a piece, rather than a size beginning it, so that inserting a byte changes one piece
// and not all that follow.
constexpr std::string_view kPieceEnd = "\xfe|\xfd";

std::vector<const Target*>& Registry() {
  static std::vector<const Target*> targets;
  return targets;
}

}  // namespace

Target::Target(const char* name, void (*run)(std::string_view), std::vector<std::string> (*seeds)())
    : name(name), run(run), seeds(seeds) {
  Registry().push_back(this);
}

const std::vector<const Target*>& Targets() { return Registry(); }

uint64_t Input::Number() {
  uint64_t number = 0;
  wire::TakeVarint(rest_, number);
  return number;
}

std::string_view Input::Piece() {
  const std::string_view piece = rest_.substr(0, rest_.find(kPieceEnd));
  rest_.remove_prefix(std::min(rest_.size(), piece.size() + kPieceEnd.size()));
  return piece;
}

Script& Script::Number(uint64_t number) {
  wire::AppendVarint(bytes_, number);
  return *this;
}

Script& Script::Piece(std::string_view bytes) {
  bytes_.append(bytes).append(kPieceEnd);
  return *this;
}

}  // namespace bulkhead::fuzz
