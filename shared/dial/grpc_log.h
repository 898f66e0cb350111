#pragma once

namespace bulkhead::dial {

// gRPC writes a line to standard error for each failed handshake, which the call's status repeats.
// This sends gRPC's lines to our log instead, at debug level.
void QuietenGrpc();

}  // namespace bulkhead::dial
