#pragma once

#include <openssl/asn1.h>

#include <string_view>

namespace bulkhead::tls {

// The bytes of an ASN.1 string, valid for as long as the string is.
inline std::string_view View(const ASN1_STRING* text) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
          static_cast<size_t>(ASN1_STRING_length(text))};
}

}  // namespace bulkhead::tls
