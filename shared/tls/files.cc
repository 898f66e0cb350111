#include "shared/tls/files.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "shared/base/fd.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/revocations.h"
#include "shared/tls/server_context.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {
namespace {

// Together they must fit control::kOrderBytesMax.
constexpr off_t kFileBytesMax = 16 << 20;
constexpr off_t kRevocationsBytesMax = 128 << 20;
constexpr const char* kSystemAuthorities = "the system's authorities";

// UNAVAILABLE marks a failure that may pass without the file changing, such as a lack of
// descriptors.
absl::Status Unreadable() { return absl::UnavailableError(ErrnoError("cannot read it").message()); }

absl::StatusOr<std::string> ReadFile(const std::string& path, off_t bytes_max) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return Unreadable();
  if (!S_ISREG(facts.st_mode)) return absl::InvalidArgumentError("it is not a regular file");
  if (facts.st_size > bytes_max) {
    return absl::InvalidArgumentError(absl::StrCat("it is over ", bytes_max >> 20, " MiB"));
  }
  std::string bytes(facts.st_size, '\0');
  const ssize_t count = read(file.get(), bytes.data(), bytes.size());
  if (count < 0) return Unreadable();
  bytes.resize(count);
  return bytes;
}

absl::Status About(const std::string& subject, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

std::string SystemBundle() {
  const char* chosen = secure_getenv(X509_get_default_cert_file_env());
  if (chosen != nullptr && *chosen != '\0') return chosen;
  // OpenSSL's default suits the system that built it. A static program may run on another.
  for (const char* path : {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, F_OK) == 0) return path;
  }
  return X509_get_default_cert_file();
}

}  // namespace

Files::Files(TlsConfig config, const FileFlags& flags, bool needs_authorities)
    : config_(std::move(config)) {
  const auto add = [this](Kind kind, std::vector<File> files) {
    const auto given = [](const File& file) { return !file.path.empty(); };
    if (std::ranges::any_of(files, given)) groups_.push_back({kind, std::move(files)});
  };
  add(Kind::kServerIdentity, {{flags.cert, config_.cert_file, &Material::cert},
                              {flags.key, config_.key_file, &Material::key}});
  add(Kind::kClientIdentity, {{flags.client_cert, config_.client_cert_file, &Material::client_cert},
                              {flags.client_key, config_.client_key_file, &Material::client_key}});
  if (needs_authorities && config_.trusted_ca_file.empty()) {
    add(Kind::kAuthorities, {{kSystemAuthorities, SystemBundle(), &Material::authorities}});
  }
  add(Kind::kAuthorities, {{flags.authorities, config_.trusted_ca_file, &Material::authorities}});
  add(Kind::kRevocations, {{flags.crl, config_.crl_file, &Material::crl}});
}

std::string Files::Describe(const Group& group) {
  std::string text;
  for (const File& file : group.files) {
    absl::StrAppend(&text, text.empty() ? "" : " and ", file.flag, " ", file.path);
  }
  return text;
}

std::string Files::Stamp(const Group& group) {
  std::string stamp;
  for (const File& file : group.files) {
    struct stat facts {};
    if (stat(file.path.c_str(), &facts) != 0) facts = {};
    absl::StrAppend(&stamp, facts.st_dev, " ", facts.st_ino, " ", facts.st_size, " ",
                    facts.st_ctim.tv_sec, ".", facts.st_ctim.tv_nsec, " ");
  }
  return stamp;
}

absl::StatusOr<Material> Files::Read(const Group& group) const {
  Material material = material_;
  for (const File& file : group.files) {
    if (file.path.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          group.files.front().flag, " and ", group.files.back().flag, " must be given together"));
    }
    absl::StatusOr<std::string> bytes = ReadFile(
        file.path, group.kind == Kind::kRevocations ? kRevocationsBytesMax : kFileBytesMax);
    RETURN_IF_ERROR(About(absl::StrCat(file.flag, " ", file.path), bytes.status()));
    material.*file.contents = *std::move(bytes);
  }
  RETURN_IF_ERROR(About(Describe(group), Check(group, material)));
  return material;
}

absl::Status Files::Check(const Group& group, const Material& material) const {
  switch (group.kind) {
    case Kind::kServerIdentity:
      return ServerContext::CheckIdentity(config_, material.cert, material.key);
    case Kind::kClientIdentity:
      return ServerContext::CheckIdentity(config_, material.client_cert, material.client_key);
    case Kind::kAuthorities:
      return ParseCertificates(material.authorities).status();
    case Kind::kRevocations:
      return Revocations::Parse(material.crl).status();
  }
  return absl::InternalError("unknown kind of file");
}

absl::Status Files::Load() {
  for (const Group& group : groups_) {
    absl::StatusOr<Material> material = Read(group);
    RETURN_IF_ERROR(material.status());
    material_ = *std::move(material);
  }
  return absl::OkStatus();
}

bool Files::Refresh() {
  replaced_.clear();
  for (Group& group : groups_) {
    if (Refresh(group)) replaced_.push_back(Describe(group));
  }
  return !replaced_.empty();
}

// A half-written bundle may parse, so files are used only once two calls have seen them unchanged.
bool Files::Refresh(Group& group) {
  if (std::string stamp = Stamp(group); stamp != group.stamp) {
    group.stamp = std::move(stamp);
    group.judged = false;
    return false;
  }
  if (group.judged) return false;
  absl::StatusOr<Material> material = Read(group);
  if (Stamp(group) != group.stamp) return false;
  absl::Status status = material.status();
  const bool is_new = status.ok() && *material != material_;
  if (is_new && group.files.size() == 2) {
    status = About(Describe(group), CheckDates((*material).*group.files.front().contents));
  }
  group.judged = !absl::IsUnavailable(status);
  if (std::exchange(group.complaint, std::string(status.message())) != status.message() &&
      !status.ok()) {
    log::Warn("cannot reload TLS files; keeping the old ones", {{"error", status}});
  }
  if (!is_new || !status.ok()) return false;
  material_ = *std::move(material);
  return true;
}

std::vector<Files::Expiry> Files::Expiries() const {
  std::vector<Expiry> expiries;
  for (const Group& group : groups_) {
    const File& file = group.files.front();
    if (group.kind == Kind::kRevocations || file.flag == kSystemAuthorities) continue;
    const auto certificates = ParseCertificates(material_.*file.contents);
    for (size_t i = 0; certificates.ok() && i < certificates->size(); ++i) {
      const X509* certificate = (*certificates)[i].get();
      expiries.push_back(
          {file.flag, i, CommonName(certificate), absl::ToUnixSeconds(NotAfter(certificate))});
    }
  }
  return expiries;
}

void LogReloaded(const std::vector<std::string>& replaced) {
  for (const std::string& files : replaced) log::Info("reloaded TLS files", {{"files", files}});
}

absl::Status CheckDates(const std::string& pem) {
  const auto chain = ParseCertificates(pem);
  RETURN_IF_ERROR(chain.status());
  const X509* leaf = chain->front().get();
  if (NotAfter(leaf) < absl::Now()) {
    return absl::FailedPreconditionError(Describe(leaf) + " has expired");
  }
  if (NotBefore(leaf) > absl::Now()) {
    return absl::UnavailableError(Describe(leaf) + " is not valid yet");
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::tls
