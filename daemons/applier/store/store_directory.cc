#include "daemons/applier/store/store_directory.h"

#include <absl/strings/numbers.h>
#include <rocksdb/env.h>

#include <algorithm>
#include <vector>

#include "daemons/applier/store/remove_directory.h"

namespace bulkhead::applier {
namespace {

constexpr std::string_view kStorePrefix = "db-";
constexpr std::string_view kStagedPrefix = "staged-";
// The format version has a file of its own, which stays readable however a later format changes the
// database.
constexpr const char* kFormatFile = "/FORMAT";
constexpr std::string_view kFormatPrefix = "bulkhead store ";

// The number after `prefix`, or 0.
uint64_t NumberAfter(std::string_view prefix, std::string_view text) {
  uint64_t number = 0;
  const bool found =
      text.starts_with(prefix) && absl::SimpleAtoi(ToAbsl(text.substr(prefix.size())), &number);
  return found ? number : 0;
}

absl::Status CheckFormat(rocksdb::Env& env, const std::string& path) {
  const std::string file = path + kFormatFile;
  std::string text;
  if (!env.FileExists(file).IsNotFound()) {
    RETURN_IF_ERROR(ToStatus(rocksdb::ReadFileToString(&env, file, &text), path));
  }
  const uint64_t version = NumberAfter(kFormatPrefix, text);
  if (version == 0) return absl::DataLossError(file + " is missing or damaged");
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(
        file + " says that the store has format " + std::to_string(version) +
        ", and this release reads only up to " + std::to_string(kFormatVersion) +
        ": run the newer release that wrote it");
  }
  return absl::OkStatus();
}

}  // namespace

StoreDirectory::StoreDirectory(Host& host, const DatabaseOptions& options, std::string path)
    : host_(host),
      options_(options),
      env_(options.env != nullptr ? *options.env : *rocksdb::Env::Default()),
      path_(std::move(path)) {}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Open() {
  std::vector<std::string> names;
  RETURN_IF_ERROR(ToStatus(env_.GetChildren(path_, &names), path_));
  for (const std::string& name : names) {
    generation_ = std::max(generation_, NumberAfter(kStorePrefix, name));
  }
  if (options_.access == DatabaseOptions::Access::kReadOnly) {
    if (generation_ == 0) return absl::NotFoundError(path_ + " holds no store");
    return OpenGeneration(generation_);
  }
  for (const std::string& name : names) {
    if (NumberAfter(kStagedPrefix, name) != 0) RemoveDirectory(env_, path_ + "/" + name);
  }
  if (generation_ == 0) return Create();
  // The last process may have died between renaming this store and syncing the name.
  RETURN_IF_ERROR(Sync(path_));
  auto database = OpenGeneration(generation_);
  if (!database.ok()) return database;
  for (const std::string& name : names) {
    const uint64_t generation = NumberAfter(kStorePrefix, name);
    if (generation != 0 && generation < generation_) RemoveDirectory(env_, path_ + "/" + name);
  }
  return database;
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Create() {
  const uint64_t generation = NextGeneration();
  RETURN_IF_ERROR(Stage(generation).status());
  return Activate(generation);
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Stage(uint64_t generation) const {
  const std::string path = PathOf(kStagedPrefix, generation);
  const std::string format = std::string(kFormatPrefix) + std::to_string(kFormatVersion) + "\n";
  RETURN_IF_ERROR(ToStatus(env_.CreateDir(path), path));
  RETURN_IF_ERROR(ToStatus(
      rocksdb::WriteStringToFile(&env_, format, path + kFormatFile, /*should_sync=*/true), path));
  return Database::Open(host_, options_, path, /*create=*/true);
}

void StoreDirectory::Discard(uint64_t generation) const {
  RemoveDirectory(env_, PathOf(kStagedPrefix, generation));
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Activate(uint64_t generation) {
  const std::string staged = PathOf(kStagedPrefix, generation);
  RETURN_IF_ERROR(Sync(staged));
  RETURN_IF_ERROR(ToStatus(env_.RenameFile(staged, PathOf(kStorePrefix, generation)), staged));
  RETURN_IF_ERROR(Sync(path_));
  return OpenGeneration(generation);
}

std::string StoreDirectory::PathOf(std::string_view prefix, uint64_t generation) const {
  return path_ + "/" + std::string(prefix) + std::to_string(generation);
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::OpenGeneration(
    uint64_t generation) const {
  const std::string path = PathOf(kStorePrefix, generation);
  RETURN_IF_ERROR(CheckFormat(env_, path));
  return Database::Open(host_, options_, path, /*create=*/false);
}

absl::Status StoreDirectory::Sync(const std::string& directory) const {
  std::unique_ptr<rocksdb::Directory> handle;
  RETURN_IF_ERROR(ToStatus(env_.NewDirectory(directory, &handle), directory));
  return ToStatus(handle->Fsync(), directory);
}

}  // namespace bulkhead::applier
