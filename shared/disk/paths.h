#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/fd.h"

// Changes to directories. Each is durable when it returns.
namespace bulkhead::disk {

using Path = std::filesystem::path;

// In quotes, for a message.
std::string Show(const Path& path);

bool Exists(const Path& path);
// Sorted. Empty if `dir` cannot be read.
std::vector<Path> List(const Path& dir);
// The first in `dir` with that extension, or an empty path.
Path FindByExtension(const Path& dir, std::string_view extension);

Fd OpenDir(const Path& dir);
// Takes an exclusive flock, waiting a moment for a holder that is dying. Does nothing if `lock` is
// held already or `path` does not exist. FAILED_PRECONDITION if another process has it.
absl::Status Lock(const Path& path, Fd& lock);
// As Lock, but creates an empty file if `path` is missing. That file need not survive a crash.
absl::Status CreateAndLock(const Path& path, Fd& lock);

absl::Status SyncDir(const Path& dir);
// Creates `dir` and any missing parents, with mode 0700. `dir` is absolute.
absl::Status MakeDir(const Path& dir);
// Replaces the file, with mode 0600. A crash leaves the old file or the new.
absl::Status WriteFile(const Path& path, std::string_view bytes);
absl::Status Move(const Path& from, const Path& to);
// Removes `path` and everything under it. It need not exist.
absl::Status RemoveTree(const Path& path);

}  // namespace bulkhead::disk
