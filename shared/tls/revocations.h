#pragma once

#include <absl/status/statusor.h>
#include <openssl/x509.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::tls {

// The serial numbers in a file of revocation lists. A list can have millions, and OpenSSL's parser
// makes several objects of each, so this reads the DER itself and keeps them packed.
class Revocations {
 public:
  // Any number of lists, all DER or all PEM. Refuses a file that has none, or was cut short.
  static absl::StatusOr<Revocations> Parse(std::string_view file);

  bool Contains(const X509* certificate) const;

 private:
  bool TakeList(std::string_view& der);
  bool AddEntries(std::string_view entries);
  void BuildIndex();
  std::string_view SerialAt(uint32_t offset) const;
  // The slot that has the serial number, or the empty one where it belongs.
  size_t SlotOf(std::string_view serial) const;

  std::string serials_;  // Each is a byte for its size, and then its magnitude.
  size_t count_ = 0;
  std::vector<uint32_t> slots_;  // A hash table of offsets into `serials_`, with linear probing.
};

}  // namespace bulkhead::tls
