#pragma once

#include <string>

#include "supervisor/settings/flag_table.h"

namespace bulkhead::supervisor {

// What a flag does, or why it does nothing, as a sentence.
std::string Meaning(const Flag& flag);

}  // namespace bulkhead::supervisor
