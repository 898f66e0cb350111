#include "daemons/applier/store/store_directory.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <rocksdb/env.h>

#include <algorithm>
#include <array>
#include <vector>

#include "daemons/applier/store/converter.h"
#include "daemons/applier/store/format1.h"
#include "daemons/applier/store/remove_directory.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

constexpr std::string_view kStorePrefix = "db-";
constexpr std::string_view kStagedPrefix = "staged-";
// The format version has a file of its own, which stays readable however a later format changes the
// database.
constexpr const char* kFormatFile = "/FORMAT";
constexpr std::string_view kFormatPrefix = "bulkhead store ";
constexpr const char* kMendFile = "/MENDING";  // The stage's word, a newline, and the reason.
constexpr std::array<std::string_view, 4> kStageWords = {"", "damaged", "condemned", "rebuilding"};
constexpr const char* kSetAsideFolder = "/set-aside";
constexpr const char* kReasonFile = "/REASON";  // Its age is the folder's.
constexpr uint64_t kSpareBytesToConvert = 64 << 20;
constexpr Duration kReportInterval = std::chrono::seconds(2);

// The number after `prefix`, or 0.
uint64_t NumberAfter(std::string_view prefix, std::string_view text) {
  uint64_t number = 0;
  const bool found =
      text.starts_with(prefix) && absl::SimpleAtoi(ToAbsl(text.substr(prefix.size())), &number);
  return found ? number : 0;
}

absl::StatusOr<uint64_t> ReadFormat(rocksdb::Env& env, const std::string& path) {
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
  return version;
}

// A converted store holds small values twice, and merging its files takes room for a while too.
absl::Status CheckRoomToConvert(rocksdb::Env& env, const std::string& path) {
  std::vector<rocksdb::Env::FileAttributes> files;
  RETURN_IF_ERROR(ToStatus(env.GetChildrenFileAttributes(path, &files), path));
  uint64_t needed = kSpareBytesToConvert;
  for (const rocksdb::Env::FileAttributes& file : files) needed += 2 * file.size_bytes;
  uint64_t free = 0;
  RETURN_IF_ERROR(ToStatus(env.GetFreeSpace(path, &free), path));
  if (free >= needed) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("converting the store in ", path, " to format ", kFormatVersion, " needs ",
                   needed >> 20, " MiB of free disk space, and there are ", free >> 20,
                   " MiB. Nothing has changed: make room, or run release 0.1.0 again"));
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
  const absl::StatusOr<uint64_t> format = ReadFormat(env_, PathOf(kStorePrefix, generation_));
  RETURN_IF_ERROR(format.status());
  auto database = *format == format1::kVersion ? Convert() : OpenGeneration(generation_);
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

// The old store is only read, and goes once the new one is durable.
absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Convert() {
  const std::string path = PathOf(kStorePrefix, generation_);
  RETURN_IF_ERROR(CheckRoomToConvert(env_, path));
  log::Info("converting the store",
            {{"from-format", format1::kVersion}, {"to-format", kFormatVersion}});
  DatabaseOptions old_options = options_;
  old_options.format = format1::kVersion;
  old_options.access = DatabaseOptions::Access::kReadOnly;
  const uint64_t generation = NextGeneration();
  {
    const auto from = Database::Open(host_, old_options, path, /*create=*/false);
    RETURN_IF_ERROR(from.status());
    const auto to = Stage(generation);
    RETURN_IF_ERROR(to.status());
    TimePoint report_due = host_.Now() + kReportInterval;
    RETURN_IF_ERROR(ConvertFromFormat1(**from, **to, [&](int percent) {
      if (host_.Now() < report_due) return;
      report_due = host_.Now() + kReportInterval;
      log::Info("still converting the store", {{"percent", percent}});
    }));
  }
  auto database = Activate(generation);
  if (database.ok()) log::Info("converted the store");
  return database;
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

MendState StoreDirectory::ReadMendState() const {
  std::string text;
  if (!rocksdb::ReadFileToString(&env_, path_ + kMendFile, &text).ok()) return {};
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('\n', 1));
  const auto* const word = std::ranges::find(kStageWords, parts.first);
  if (word == kStageWords.end()) return {};
  return {static_cast<MendState::Stage>(word - kStageWords.begin()), parts.second};
}

absl::Status StoreDirectory::WriteMendState(const MendState& state) const {
  const std::string file = path_ + kMendFile;
  if (state.stage == MendState::Stage::kNone) {
    RETURN_IF_ERROR(ToStatus(env_.DeleteFile(file), path_));
  } else {
    const std::string draft = file + ".tmp";
    const std::string text =
        std::string(kStageWords.at(static_cast<size_t>(state.stage))) + "\n" + state.reason;
    RETURN_IF_ERROR(
        ToStatus(rocksdb::WriteStringToFile(&env_, text, draft, /*should_sync=*/true), path_));
    RETURN_IF_ERROR(ToStatus(env_.RenameFile(draft, file), path_));
  }
  return Sync(path_);
}

absl::Status StoreDirectory::SetAside(const std::string& reason) const {
  std::vector<std::string> names;
  RETURN_IF_ERROR(ToStatus(env_.GetChildren(path_, &names), path_));
  std::vector<uint64_t> generations;
  for (const std::string& name : names) {
    if (const uint64_t number = NumberAfter(kStorePrefix, name)) generations.push_back(number);
  }
  std::ranges::sort(generations);
  for (const uint64_t generation : generations) {
    const std::string store = PathOf(kStorePrefix, generation);
    // An earlier store, left by a crash, would otherwise take this one's place.
    if (generation != generations.back()) {
      RemoveDirectory(env_, store);
      continue;
    }
    RETURN_IF_ERROR(ToStatus(
        rocksdb::WriteStringToFile(&env_, reason + "\n", store + kReasonFile, /*should_sync=*/true),
        store));
    RETURN_IF_ERROR(Sync(store));
    RETURN_IF_ERROR(Sync(path_));
    RemoveDirectory(env_, path_ + kSetAsideFolder);
    RETURN_IF_ERROR(ToStatus(env_.RenameFile(store, path_ + kSetAsideFolder), store));
  }
  return Sync(path_);
}

bool StoreDirectory::HoldsSetAside(std::chrono::seconds age_max) const {
  const std::string folder = path_ + kSetAsideFolder;
  uint64_t made = 0;
  int64_t now = 0;
  if (env_.FileExists(folder).IsNotFound()) return false;
  // Until the new store is whole, this one may be the last copy of the data.
  if (ReadMendState().stage == MendState::Stage::kRebuilding) return true;
  // Without its reason it is half removed already.
  if (!env_.FileExists(folder + kReasonFile).IsNotFound() &&
      (!env_.GetFileModificationTime(folder + kReasonFile, &made).ok() ||
       !env_.GetCurrentTime(&now).ok() || now - static_cast<int64_t>(made) < age_max.count())) {
    return true;
  }
  RemoveDirectory(env_, folder);
  return false;
}

std::string StoreDirectory::PathOf(std::string_view prefix, uint64_t generation) const {
  return path_ + "/" + std::string(prefix) + std::to_string(generation);
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::OpenGeneration(
    uint64_t generation) const {
  const std::string path = PathOf(kStorePrefix, generation);
  const absl::StatusOr<uint64_t> format = ReadFormat(env_, path);
  RETURN_IF_ERROR(format.status());
  if (*format != kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the store in ", path, " has format ", *format, ", which must be converted before this ",
        "release can read it: start the member once, or run `bulkheadctl defrag --data-dir`"));
  }
  return Database::Open(host_, options_, path, /*create=*/false);
}

absl::Status StoreDirectory::Sync(const std::string& directory) const {
  std::unique_ptr<rocksdb::Directory> handle;
  RETURN_IF_ERROR(ToStatus(env_.NewDirectory(directory, &handle), directory));
  return ToStatus(handle->Fsync(), directory);
}

}  // namespace bulkhead::applier
