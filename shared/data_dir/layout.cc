#include "shared/data_dir/layout.h"

#include <absl/strings/str_cat.h>

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>

namespace bulkhead::data_dir {
namespace {

constexpr int kLayoutVersion = 1;

}  // namespace

absl::StatusOr<std::optional<Label>> Label::Read(const Path& dir) {
  const Path path = dir / kLabelFile;
  std::ifstream file(path);
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) return ErrnoError("cannot read " + disk::Show(path));
  try {
    const auto json = nlohmann::json::parse(file);
    if (const int version = json.at("version"); version != kLayoutVersion) {
      return absl::FailedPreconditionError(absl::StrCat(disk::Show(path), " is of layout version ",
                                                        version, ", which needs a newer Bulkhead"));
    }
    return Label{json.at("name"), json.at("instance")};
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(
        absl::StrCat(disk::Show(path), " is damaged: ", error.what()));
  }
}

absl::Status Label::Write(const Path& dir) const {
  const nlohmann::json json = {{"version", kLayoutVersion}, {"name", name}, {"instance", instance}};
  return disk::WriteFile(dir / kLabelFile, json.dump() + "\n");
}

absl::Status KeepEtcdOut(const Path& member_dir) {
  if (disk::Exists(member_dir / kEtcdSnapDir)) return absl::OkStatus();
  return disk::WriteFile(
      member_dir / kEtcdSnapDir,
      "This data directory is Bulkhead's, and this file keeps etcd from starting "
      "on it.\nTo move to etcd, save a snapshot and restore it with etcdutl.\n");
}

}  // namespace bulkhead::data_dir
