#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/raw_setting.h"

// etcd ignores a YAML key that it does not know. So do we, with a warning, unless the key may be a
// misspelling of a setting whose absence would let someone in or misplace data.
namespace bulkhead::supervisor {

// Whether a key, with its sections, reads like one of those settings.
bool IsSensitiveKey(std::string_view key);

// `unknown.value` is empty for a key with no value, and "false" for any spelling of false. `known`
// has the rest of the file.
absl::Status JudgeUnknownKey(const RawSetting& unknown, const RawSettings& known,
                             Warnings& warnings);

}  // namespace bulkhead::supervisor
