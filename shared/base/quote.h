#pragma once

#include <string>
#include <string_view>

// Text from outside, made safe to show in a message: on one line, in double quotes, with C's
// escapes.
namespace bulkhead {

// Leaves bytes above 0x7f as they are. For what the operator wrote, such as a name or a path.
std::string Quote(std::string_view text);
// Escapes those bytes too. For what came over the network, or may not be text at all.
std::string QuoteAscii(std::string_view bytes);

}  // namespace bulkhead
