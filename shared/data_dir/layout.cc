#include "shared/data_dir/layout.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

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
    return Label{json.at("name"), json.at("instance"),
                 json.value("peer_urls", std::vector<std::string>()),
                 json.value("takes_any_name", false)};
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(
        absl::StrCat(disk::Show(path), " is damaged: ", error.what()));
  }
}

absl::Status Label::Write(const Path& dir) const {
  nlohmann::json json = {{"version", kLayoutVersion}, {"name", name}, {"instance", instance}};
  if (!peer_urls.empty()) json["peer_urls"] = peer_urls;
  if (takes_any_name) json["takes_any_name"] = true;
  return disk::WriteFile(dir / kLabelFile, json.dump() + "\n");
}

void RemoveSockets(const Path& dir) {
  std::error_code ignored;
  for (const char* name : {"control", "log", "operator", "spans"}) {
    if (std::filesystem::is_socket(dir / name, ignored))
      std::filesystem::remove(dir / name, ignored);
  }
}

void RemoveOldRuntimeDir(const Path& data_dir) {
  // A link of that name leads to somebody else's sockets.
  std::error_code ignored;
  if (std::filesystem::is_symlink(data_dir / kRuntimeDir, ignored)) return;
  RemoveSockets(data_dir / kRuntimeDir);
  rmdir((data_dir / kRuntimeDir).c_str());
}

absl::Status KeepEtcdOut(const Path& member_dir) {
  if (disk::Exists(member_dir / kEtcdSnapDir)) return absl::OkStatus();
  return disk::WriteFile(
      member_dir / kEtcdSnapDir,
      "This data directory is Bulkhead's, and this file keeps etcd from starting "
      "on it.\nTo move to etcd, save a snapshot and restore it with etcdutl.\n");
}

}  // namespace bulkhead::data_dir
