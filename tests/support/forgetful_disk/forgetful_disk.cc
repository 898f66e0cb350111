#include "tests/support/forgetful_disk/forgetful_disk.h"

#include <algorithm>

#include "shared/base/status.h"

namespace bulkhead::test {
namespace {

constexpr size_t kSectorBytes = ForgetfulDisk::kSectorBytes;

// Padded with zeros where the file ends.
std::string GetSector(const std::string& file, size_t sector) {
  std::string bytes = file.substr(std::min(sector * kSectorBytes, file.size()), kSectorBytes);
  bytes.resize(kSectorBytes);
  return bytes;
}

// Leaves the file's size alone.
void PutSector(std::string& file, size_t sector, const std::string& bytes) {
  const size_t offset = sector * kSectorBytes;
  if (offset < file.size()) bytes.copy(file.data() + offset, file.size() - offset);
}

}  // namespace

struct ForgetfulDisk::Inode {
  std::string cached;
  std::string durable;
  // Each dirty sector's versions since it was clean, oldest first.
  std::map<size_t, std::vector<std::string>> dirty;
  // Sectors that a failed sync left clean in the cache, whatever the disk has.
  std::vector<size_t> doubtful;
};

class ForgetfulDisk::OpenFile : public wal::File {
 public:
  OpenFile(ForgetfulDisk& disk, std::shared_ptr<Inode> inode, std::string path)
      : disk_(disk), inode_(std::move(inode)), path_(std::move(path)) {}

  absl::StatusOr<uint64_t> Size() override { return inode_->cached.size(); }

  absl::Status Read(uint64_t offset, size_t size, char* out) override {
    if (offset + size > inode_->cached.size()) return absl::OutOfRangeError("read " + path_);
    inode_->cached.copy(out, size, offset);
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, std::string_view bytes) override {
    ++disk_.writes_;
    const bool had_failed = disk_.has_failed_;
    absl::Status status = disk_.Step("write " + path_);
    if (!status.ok())
      bytes = bytes.substr(0, had_failed ? 0 : disk_.random_() % (bytes.size() + 1));
    if (bytes.empty()) return status;
    std::string& cached = inode_->cached;
    const size_t end = offset + bytes.size();
    cached.resize(std::max(cached.size(), end));
    bytes.copy(cached.data() + offset, bytes.size());
    for (size_t sector = offset / kSectorBytes; sector * kSectorBytes < end; ++sector) {
      inode_->dirty[sector].push_back(GetSector(cached, sector));
    }
    return status;
  }

  absl::Status Truncate(uint64_t size) override {
    RETURN_IF_ERROR(disk_.Step("truncate " + path_));
    inode_->cached.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    ++disk_.syncs_;
    absl::Status status = disk_.Step("sync " + path_);
    if (status.ok()) {
      inode_->durable.resize(inode_->cached.size());
      for (const auto& [sector, versions] : inode_->dirty) {
        PutSector(inode_->durable, sector, versions.back());
      }
      inode_->dirty.clear();
    } else if (disk_.fault_ == Fault::kIoError) {
      for (const auto& [sector, versions] : inode_->dirty) inode_->doubtful.push_back(sector);
      disk_.WriteBackSome(*inode_);
    }
    return status;
  }

 private:
  ForgetfulDisk& disk_;
  const std::shared_ptr<Inode> inode_;
  const std::string path_;
};

void ForgetfulDisk::FailAfter(uint64_t operations, Fault fault) {
  operations_left_ = operations;
  fault_ = fault;
  has_failed_ = false;
}

void ForgetfulDisk::Heal() {
  operations_left_.reset();
  has_failed_ = false;
}

absl::Status ForgetfulDisk::Step(const std::string& action) {
  if (!operations_left_) return absl::OkStatus();
  if (*operations_left_ > 0) {
    --*operations_left_;
    return absl::OkStatus();
  }
  has_failed_ = true;
  if (fault_ == Fault::kIoError) operations_left_.reset();
  return absl::UnavailableError(action + ": injected fault");
}

void ForgetfulDisk::WriteBackSome(Inode& inode) {
  // Even odds alone would seldom keep all of a write, or all but one sector of it.
  constexpr uint64_t kPercentsKept[] = {0, 50, 90, 100};
  const uint64_t percent_kept = kPercentsKept[random_() % std::size(kPercentsKept)];
  if (random_() % 4 != 0) inode.durable.resize(inode.cached.size());
  for (const auto& [sector, versions] : inode.dirty) {
    if (random_() % 100 >= percent_kept) continue;
    PutSector(inode.durable, sector, versions[random_() % versions.size()]);
  }
  inode.dirty.clear();
}

void ForgetfulDisk::LosePower() {
  for (const NameChange& change : unsynced_changes_) {
    if (random_() % 2 == 0) Apply(change, durable_names_);
  }
  unsynced_changes_.clear();
  names_ = durable_names_;
  for (const auto& [name, inode] : names_) {
    WriteBackSome(*inode);
    inode->cached = inode->durable;
    inode->doubtful.clear();
  }
}

void ForgetfulDisk::EvictCache() {
  for (const auto& [name, inode] : names_) {
    for (const size_t sector : inode->doubtful) {
      if (inode->dirty.contains(sector) || random_() % 2 == 0) continue;
      PutSector(inode->cached, sector, GetSector(inode->durable, sector));
    }
  }
}

void ForgetfulDisk::Overwrite(const std::string& name, const std::string& bytes) {
  std::shared_ptr<Inode>& inode = names_[name];
  if (inode == nullptr) inode = std::make_shared<Inode>();
  *inode = Inode{.cached = bytes, .durable = bytes};
  durable_names_[name] = inode;
}

std::map<std::string, std::string> ForgetfulDisk::Files() const {
  std::map<std::string, std::string> files;
  for (const auto& [name, inode] : names_) files[name] = inode->cached;
  return files;
}

absl::StatusOr<std::vector<std::string>> ForgetfulDisk::List() {
  std::vector<std::string> names;
  names.reserve(names_.size());
  for (const auto& [name, inode] : names_) names.push_back(name);
  std::shuffle(names.begin(), names.end(), random_);
  return names;
}

absl::StatusOr<std::unique_ptr<wal::File>> ForgetfulDisk::Create(const std::string& name) {
  if (names_.contains(name)) return absl::AlreadyExistsError("create " + PathOf(name));
  RETURN_IF_ERROR(ChangeName("", name));
  return Open(name);
}

absl::StatusOr<std::unique_ptr<wal::File>> ForgetfulDisk::Open(const std::string& name) {
  if (!names_.contains(name)) return absl::NotFoundError("open " + PathOf(name));
  return std::make_unique<OpenFile>(*this, names_[name], PathOf(name));
}

absl::Status ForgetfulDisk::Rename(const std::string& from, const std::string& to) {
  return ChangeName(from, to);
}

absl::Status ForgetfulDisk::Remove(const std::string& name) { return ChangeName(name, ""); }

absl::Status ForgetfulDisk::Sync() {
  ++syncs_;
  RETURN_IF_ERROR(Step("sync the directory"));
  durable_names_ = names_;
  unsynced_changes_.clear();
  return absl::OkStatus();
}

absl::Status ForgetfulDisk::ChangeName(const std::string& from, const std::string& to) {
  const std::string action = "change " + PathOf(from.empty() ? to : from);
  if (!from.empty() && !names_.contains(from)) return absl::NotFoundError(action);
  RETURN_IF_ERROR(Step(action));
  unsynced_changes_.push_back({from, to, from.empty() ? std::make_shared<Inode>() : names_[from]});
  Apply(unsynced_changes_.back(), names_);
  return absl::OkStatus();
}

void ForgetfulDisk::Apply(const NameChange& change, Names& names) {
  // By inode, since the change that gave it the name `from` may have been lost.
  std::erase_if(names, [&change](const auto& entry) { return entry.second == change.inode; });
  if (!change.to.empty()) names[change.to] = change.inode;
}

}  // namespace bulkhead::test
