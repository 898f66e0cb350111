#pragma once

#include <netdb.h>

#include <string>
#include <vector>

namespace bulkhead::tls {

// Every name of an IP address, without a final dot: those of the hosts file, or else its PTR
// records. getnameinfo gives only the first. It blocks.
std::vector<std::string> ReverseNames(const addrinfo& address);

// getnameinfo's answer, or "".
std::string NameOf(const addrinfo& address, int flags);

}  // namespace bulkhead::tls
