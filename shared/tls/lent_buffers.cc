#include "shared/tls/lent_buffers.h"

#include <openssl/ssl.h>

#include "shared/base/check.h"

namespace bulkhead::tls {
namespace {

const BIO_METHOD* BioMethod() {
  static const BIO_METHOD* const kMethod = [] {
    BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    CHECK(method != nullptr);
    BIO_meth_set_read_ex(method, [](BIO* bio, char* bytes, size_t size, size_t* count) {
      std::string_view& input = static_cast<LentBuffers*>(BIO_get_data(bio))->input;
      *count = input.copy(bytes, size);
      input.remove_prefix(*count);
      BIO_clear_retry_flags(bio);
      if (*count == 0) BIO_set_retry_read(bio);
      return *count == 0 ? 0 : 1;
    });
    BIO_meth_set_write_ex(method, [](BIO* bio, const char* bytes, size_t size, size_t* count) {
      static_cast<LentBuffers*>(BIO_get_data(bio))->out->append(bytes, size);
      *count = size;
      return 1;
    });
    BIO_meth_set_ctrl(method, [](BIO*, int command, auto /*number*/, void*) {
      return command == BIO_CTRL_FLUSH ? 1L : 0L;
    });
    return method;
  }();
  return kMethod;
}

}  // namespace

void LentBuffers::Attach(SSL* ssl) {
  BIO* bio = BIO_new(BioMethod());
  CHECK(bio != nullptr);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);
}

}  // namespace bulkhead::tls
