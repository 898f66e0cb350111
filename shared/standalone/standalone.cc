// Keeps a static program from loading its host's plug-ins, which were built for other versions of
// the C library and of OpenSSL. Like etcd, it then resolves names by /etc/hosts and DNS alone, and
// ignores openssl.cnf.

#include <nss.h>
#include <openssl/crypto.h>

#include <initializer_list>

// So that this file alone does not pull OpenSSL into a program.
#pragma weak OPENSSL_init_crypto

namespace {

[[gnu::constructor]] void UseNoPlugIns() {
  __nss_configure_lookup("hosts", "files dns");
  for (const char* database : {"passwd", "group", "protocols", "services"})
    __nss_configure_lookup(database, "files");
  if (&OPENSSL_init_crypto != nullptr) OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
}

}  // namespace
