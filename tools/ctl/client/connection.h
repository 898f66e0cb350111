#pragma once

#include <string>

#include "shared/base/url.h"
#include "shared/dial/channel.h"
#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

// A channel to one of the target's endpoints. For a secure URL, its credentials must be loaded.
dial::Channel ChannelTo(const Url& url, const Target& target);

// For an error message. It may wait a fraction of a second.
std::string ConnectionFailure(const dial::Channel& channel);

}  // namespace bulkhead::ctl
