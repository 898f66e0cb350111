#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// A fuzz target is one function that must hold its CHECKs for any input. libFuzzer drives it, and
// so does a seeded test in every build. docs/testing.md says how to add one.
namespace bulkhead::fuzz {

// Defining one at namespace scope registers it.
struct Target {
  Target(const char* name, void (*run)(std::string_view input),
         std::vector<std::string> (*seeds)());

  const char* name;  // Its file's, without "_fuzz.cc".
  void (*run)(std::string_view input);
  // Inputs that reach deep, for mutations to start from.
  std::vector<std::string> (*seeds)();
};

const std::vector<const Target*>& Targets();

// Reads any bytes as a series of choices. Past the end, they are zero or empty.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  uint64_t Number();
  // Below `count`.
  uint64_t Choice(uint64_t count) { return Number() % count; }
  std::string_view Piece();

 private:
  std::string_view rest_;
};

// Writes what Input reads.
class Script {
 public:
  Script& Number(uint64_t number);
  Script& Piece(std::string_view bytes);
  operator std::string() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace bulkhead::fuzz
