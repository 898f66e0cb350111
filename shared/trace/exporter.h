#pragma once

// How the others find bulkhead-trace, and how it is started. Its arguments are the collector's
// address, the service's name and the instance's id.
namespace bulkhead::trace {

// The ZeroMQ socket, in the runtime directory, from which it takes spans.
inline constexpr const char* kSpanSocket = "spans";

inline constexpr int kExporterRuntimeDirFd = 3;
inline constexpr int kExporterBoardFd = 4;

}  // namespace bulkhead::trace
