#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "shared/config/tls.h"
#include "shared/tls/material.h"

namespace bulkhead::tls {

// The flags that name a TlsConfig's files, for messages.
struct FileFlags {
  std::string cert = "--cert-file";
  std::string key = "--key-file";
  std::string client_cert = "--client-cert-file";
  std::string client_key = "--client-key-file";
  std::string authorities = "--trusted-ca-file";
  std::string crl = "--client-crl-file";
};

// The last good contents of a TlsConfig's files. Its methods wait for the disk.
class Files {
 public:
  // A certificate in use.
  struct Expiry {
    std::string flag;
    size_t position = 0;  // In its file.
    std::string common_name;
    int64_t unix_seconds = 0;
  };

  // With `needs_authorities` and no file of them, the system's are read.
  Files(TlsConfig config, const FileFlags& flags, bool needs_authorities);

  // An error names the flag and the file.
  absl::Status Load();
  // In place of Load: contents that were good earlier. Refresh then looks at the files.
  void StartFrom(const Material& material) { material_ = material; }
  // Adopts each changed file that is valid and has been unchanged since the previous call, and
  // returns whether any was adopted. Logs each invalid file once. A certificate and its key are
  // adopted together.
  bool Refresh();

  const Material& material() const { return material_; }
  // The flags and paths of what the last Refresh took.
  const std::vector<std::string>& replaced() const { return replaced_; }
  std::vector<Expiry> Expiries() const;

 private:
  enum class Kind : uint8_t { kServerIdentity, kClientIdentity, kAuthorities, kRevocations };
  struct File {
    std::string flag;
    std::string path;
    std::string Material::*contents;
  };
  // Files that are replaced together.
  struct Group {
    Kind kind;
    std::vector<File> files;
    std::string stamp;  // Changes whenever one of them does.
    bool judged = false;
    std::string complaint;
  };

  static std::string Describe(const Group& group);
  static std::string Stamp(const Group& group);
  absl::StatusOr<Material> Read(const Group& group) const;
  absl::Status Check(const Group& group, const Material& material) const;
  bool Refresh(Group& group);

  TlsConfig config_;
  std::vector<Group> groups_;
  Material material_;
  std::vector<std::string> replaced_;
};

// Call this once every user of the files has the new contents.
void LogReloaded(const std::vector<std::string>& replaced);

// Fails unless the first certificate is valid now: with UNAVAILABLE if it will be later.
absl::Status CheckDates(const std::string& pem);

}  // namespace bulkhead::tls
