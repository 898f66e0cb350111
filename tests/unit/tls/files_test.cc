#include "shared/tls/files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "shared/tls/ciphers.h"
#include "shared/tls/self_signed.h"
#include "shared/tls/x509.h"
#include "tests/support/support.h"

namespace bulkhead::tls {
namespace {

using testing::HasSubstr;
using testing::Not;

SelfSigned Fresh() { return MakeSelfSigned({"*.example.test", "::1"}, absl::Hours(48)); }

class TlsFilesTest : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& bytes) {
    std::ofstream(PathOf(name)) << bytes;
  }
  std::string PathOf(const std::string& name) const { return dir_.path() + "/" + name; }

  test::TempDir dir_;
};

TEST_F(TlsFilesTest, ABundleThatIsCutAnywhereInsideACertificateIsRefused) {
  const std::string first = Fresh().cert;
  const std::string second = Fresh().cert;
  for (size_t size = 1; size < second.size() - 1; ++size) {
    EXPECT_FALSE(ParseCertificates(first + second.substr(0, size)).ok()) << size;
  }
  EXPECT_EQ(ParseCertificates("# ours\n" + first + "\n# theirs\n" + second + "\n")->size(), 2);
}

TEST_F(TlsFilesTest, ABundleIsTakenOnlyOnceItRests) {
  const std::string old = Fresh().cert;
  Write("ca", old);
  Files files({.trusted_ca_file = PathOf("ca")}, {}, /*needs_authorities=*/false);
  ASSERT_OK(files.Load());
  std::string bundle = old;
  for (int i = 0; i < 3; ++i) {
    Write("ca", bundle += Fresh().cert);
    EXPECT_FALSE(files.Refresh());
    EXPECT_EQ(files.material().authorities, old);
  }
  EXPECT_TRUE(files.Refresh());
  EXPECT_EQ(files.material().authorities, bundle);
  EXPECT_FALSE(files.Refresh());
}

// As Kubernetes updates a mounted secret.
TEST_F(TlsFilesTest, FollowsASwappedLink) {
  const SelfSigned next = Fresh();
  for (const auto& [name, pair] : {std::pair<std::string, SelfSigned>("1", Fresh()), {"2", next}}) {
    std::filesystem::create_directory(PathOf(name));
    Write(name + "/cert", pair.cert);
    Write(name + "/key", pair.key);
    std::filesystem::create_directory_symlink(name, PathOf("to" + name));
  }
  Files files({.cert_file = PathOf("to1/cert"), .key_file = PathOf("to1/key")}, {}, false);
  ASSERT_OK(files.Load());
  EXPECT_FALSE(files.Refresh() || files.Refresh());
  std::filesystem::rename(PathOf("to2"), PathOf("to1"));
  EXPECT_TRUE(files.Refresh() || files.Refresh());
  EXPECT_EQ(files.material().key, next.key);
}

TEST_F(TlsFilesTest, ASelfSignedCertificateIsRenewedOnItsLastDay) {
  const auto keep = [&](absl::Duration validity) {
    EXPECT_OK(KeepSelfSigned(PathOf("a/cert"), PathOf("a/key"), {"localhost"}, validity));
    Files files({.cert_file = PathOf("a/cert"), .key_file = PathOf("a/key")}, {}, false);
    EXPECT_OK(files.Load());
    return files.material().cert;
  };
  const std::string brief = keep(absl::Hours(23));
  const std::string lasting = keep(absl::Hours(48));
  EXPECT_NE(lasting, brief);
  EXPECT_EQ(keep(absl::Hours(48)), lasting);
}

TEST(TlsNames, AWildcardCoversOneLabel) {
  const auto chain = ParseCertificates(Fresh().cert);
  for (const char* host : {"a.example.test", "A.Example.test.", "0:0::1"}) {
    EXPECT_TRUE(IsValidFor(chain->front().get(), host)) << host;
  }
  for (const char* host : {"", "example.test", ".example.test", "a.b.example.test", "::2"}) {
    EXPECT_FALSE(IsValidFor(chain->front().get(), host)) << host;
  }
}

// Name constraints are not checked on such a certificate, so its names must count for nothing.
TEST(TlsNames, ACertificateOlderThanVersion3HasNone) {
  const auto chain = ParseCertificates(Fresh().cert);
  ASSERT_EQ(X509_set_version(chain->front().get(), X509_VERSION_1), 1);
  EXPECT_FALSE(IsValidFor(chain->front().get(), "a.example.test"));
  EXPECT_FALSE(HasIpAddresses(chain->front().get()));
}

TEST(TlsCiphers, OnlyForwardSecretSuitesAreOnByDefault) {
  EXPECT_THAT(*CipherList({}), testing::MatchesRegex("(ECDHE-[-A-Z0-9]+:?){10}"));
  EXPECT_EQ(*CipherList({"TLS_RSA_WITH_AES_128_GCM_SHA256", "TLS_RSA_WITH_RC4_128_SHA"}),
            "AES128-GCM-SHA256");
  EXPECT_THAT(*CipherList({"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
                           "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA",
                           "TLS_RSA_WITH_AES_256_CBC_SHA", "TLS_RSA_WITH_AES_128_CBC_SHA256",
                           "TLS_RSA_WITH_AES_256_GCM_SHA384"}),
              Not(HasSubstr("NONE")));
}

}  // namespace
}  // namespace bulkhead::tls
