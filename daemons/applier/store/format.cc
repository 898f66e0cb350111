#include "daemons/applier/store/format.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>

#include "daemons/applier/store/coding.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {
namespace {

// The bits of an encoded Change's first field.
constexpr uint64_t kIsDelete = 1;
constexpr uint64_t kReplacedIsLarge = 2;

// mvccpb.KeyValue.
constexpr uint32_t kKeyField = 1;
constexpr uint32_t kCreateRevisionField = 2;
constexpr uint32_t kModRevisionField = 3;
constexpr uint32_t kVersionField = 4;
constexpr uint32_t kValueField = 5;
constexpr uint32_t kLeaseField = 6;

constexpr size_t kPositionSize = 12;

// In an escaped key, a zero byte is followed by one of these.
constexpr char kEndOfKey = '\x01';
constexpr char kLiteralZero = '\xff';

// Gathers varints on the stack, since appending them byte by byte is a fifth of a list's cost.
class Varints {
 public:
  void Add(uint64_t value) {
    CHECK(size_ + kVarintBytesMax <= bytes_.size());
    size_ = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, &bytes_[size_]) -
            bytes_.data();
  }
  // These two write what wire::AppendNumber and wire::AppendPrefix do.
  void AddNumber(uint32_t field, uint64_t value) {
    if (value == 0) return;
    Add(field << 3);
    Add(value);
  }
  void AddPrefix(uint32_t field, size_t size) {
    Add(field << 3 | 2);
    Add(size);
  }
  void AppendTo(std::string& out) const {
    out.append(reinterpret_cast<const char*>(bytes_.data()), size_);
  }

 private:
  static constexpr size_t kVarintBytesMax = 10;

  std::array<uint8_t, 12 * kVarintBytesMax> bytes_;
  size_t size_ = 0;
};

void AppendVarints(std::string& out, std::initializer_list<uint64_t> values) {
  Varints varints;
  for (const uint64_t value : values) varints.Add(value);
  varints.AppendTo(out);
}

uint64_t Unsigned(int64_t value) { return static_cast<uint64_t>(value); }

size_t NumberSize(int64_t value) { return value == 0 ? 0 : 1 + wire::VarintSize(Unsigned(value)); }

size_t BodySize(const Record& record) {
  return NumberSize(record.create_revision) + NumberSize(record.mod_revision) +
         NumberSize(record.version) + NumberSize(record.lease) +
         (record.value_size == 0 ? 0 : wire::BytesSize(kValueField, record.value_size));
}

// The part of an mvccpb.KeyValue between the key and the bytes of the value.
void AppendUpToValue(const Record& record, std::string& out) {
  CHECK(record.has_value());
  Varints fields;
  fields.AddNumber(kCreateRevisionField, record.create_revision);
  fields.AddNumber(kModRevisionField, record.mod_revision);
  fields.AddNumber(kVersionField, record.version);
  if (record.value_size != 0) fields.AddPrefix(kValueField, record.value_size);
  fields.AppendTo(out);
}

}  // namespace

std::string MetaKey(MetaTag tag) { return {static_cast<char>(tag)}; }

std::string MetaKey(MetaTag tag, uint64_t id) {
  std::string key = MetaKey(tag);
  AppendBigEndian(key, id);
  return key;
}

std::string AlarmRowKey(uint64_t member_id, int type) {
  std::string key = MetaKey(MetaTag::kAlarm, member_id);
  AppendBigEndian(key, static_cast<uint32_t>(type), sizeof(uint32_t));
  return key;
}

void AppendPosition(std::string& out, Position position) {
  AppendBigEndian(out, position.revision);
  AppendBigEndian(out, position.sub, sizeof position.sub);
}

std::optional<Position> DecodePosition(std::string_view bytes) {
  if (bytes.size() != kPositionSize) return std::nullopt;
  Decoder decoder(bytes);
  return Position{static_cast<int64_t>(decoder.BigEndian()),
                  static_cast<uint32_t>(decoder.BigEndian(sizeof(uint32_t)))};
}

void Record::Seal() {
  value_size = static_cast<uint32_t>(value.size());
  crc = ComputeCrc();
}

void Record::Encode(std::string& out, bool with_value) const {
  AppendVarints(out,
                {Unsigned(mod_revision), sub, Unsigned(mod_revision) - Unsigned(create_revision),
                 Unsigned(version), Unsigned(lease), value_size});
  AppendBigEndian(out, crc, sizeof crc);
  if (!with_value) return;
  CHECK(has_value());
  out.append(value);
}

bool Record::Decode(std::string_view its_key, std::string_view bytes) {
  Decoder decoder(bytes);
  key = its_key;
  mod_revision = decoder.Signed();
  sub = static_cast<uint32_t>(decoder.Varint());
  create_revision = static_cast<int64_t>(Unsigned(mod_revision) - decoder.Varint());
  version = decoder.Signed();
  lease = decoder.Signed();
  value_size = static_cast<uint32_t>(decoder.Varint());
  crc = static_cast<uint32_t>(decoder.BigEndian(sizeof crc));
  value = decoder.rest();
  return decoder.ok() && mod_revision > 0 && (value.empty() || has_value());
}

uint64_t Record::LogicalBytes() const { return kChangeBytes + key.size() + BodySize(*this); }

size_t Record::KeyValueSize() const {
  return wire::BytesSize(kKeyField, key.size()) + BodySize(*this);
}

void Record::AppendKeyValue(std::string& out) const {
  wire::AppendBytes(out, kKeyField, key);
  AppendBody(out);
}

void Record::AppendField(std::string& out, uint32_t field) const {
  Varints prefixes;
  prefixes.AddPrefix(field, KeyValueSize());
  prefixes.AddPrefix(kKeyField, key.size());
  prefixes.AppendTo(out);
  out.append(key);
  AppendBody(out);
}

void Record::AppendBody(std::string& out) const {
  AppendUpToValue(*this, out);
  out.append(value);
  wire::AppendNumber(out, kLeaseField, lease);
}

uint32_t Record::ComputeCrc() const {
  thread_local std::string bytes;
  bytes.clear();
  wire::AppendBytes(bytes, kKeyField, key);
  AppendUpToValue(*this, bytes);
  uint32_t result = etcd_files::ExtendCrc32c(etcd_files::ExtendCrc32c(0, bytes), value);
  if (lease == 0) return result;
  bytes.clear();
  wire::AppendNumber(bytes, kLeaseField, lease);
  return etcd_files::ExtendCrc32c(result, bytes);
}

Record Record::KeyOnly(bool keep_lease) const {
  Record result = *this;
  result.value = {};
  result.value_size = 0;
  if (!keep_lease) result.lease = 0;
  return result;
}

void AppendDeletedKeyValue(std::string& out, std::string_view key, int64_t revision) {
  wire::AppendBytes(out, kKeyField, key);
  wire::AppendNumber(out, kModRevisionField, revision);
}

void Change::Encode(std::string& out) const {
  AppendVarints(out, {(is_delete ? kIsDelete : 0) | (replaced_is_large ? kReplacedIsLarge : 0),
                      Unsigned(replaced.revision), replaced.sub, replaced_bytes, key.size()});
  out.append(key);
  if (is_put()) record.Encode(out, /*with_value=*/!record.is_large());
}

bool Change::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  const uint64_t flags = decoder.Varint();
  is_delete = (flags & kIsDelete) != 0;
  replaced_is_large = (flags & kReplacedIsLarge) != 0;
  replaced = {decoder.Signed(), static_cast<uint32_t>(decoder.Varint())};
  replaced_bytes = decoder.Varint();
  key = decoder.Sized();
  if (!decoder.ok() || flags > (kIsDelete | kReplacedIsLarge)) return false;
  if (is_put())
    return record.Decode(key, decoder.rest()) && record.has_value() != record.is_large();
  record = {};
  return decoder.empty();
}

void AppendOlderPrefix(std::string& out, std::string_view key) {
  for (size_t zero = key.find('\0'); zero != std::string_view::npos; zero = key.find('\0')) {
    out.append(key.substr(0, zero + 1));
    out.push_back(kLiteralZero);
    key.remove_prefix(zero + 1);
  }
  out.append(key);
  out.push_back('\0');
  out.push_back(kEndOfKey);
}

void AppendOlderKey(std::string& out, std::string_view key, Position replaced_at) {
  AppendOlderPrefix(out, key);
  AppendPosition(out, replaced_at);
}

bool DecodeOlderKey(std::string_view bytes, std::string& key, Position& replaced_at) {
  key.clear();
  while (true) {
    const size_t zero = bytes.find('\0');
    if (zero == std::string_view::npos || zero + 1 == bytes.size()) return false;
    const char marker = bytes[zero + 1];
    key.append(bytes.substr(0, zero));
    bytes.remove_prefix(zero + 2);
    if (marker == kEndOfKey) break;
    key.push_back('\0');
  }
  const std::optional<Position> position = DecodePosition(bytes);
  if (position) replaced_at = *position;
  return position.has_value();
}

std::string Lease::Encode() const {
  std::string out;
  AppendVarints(out, {Unsigned(ttl), Unsigned(remaining_ttl), grant_index});
  return out;
}

bool Lease::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  *this = {decoder.Signed(), decoder.Signed(), decoder.Varint()};
  return decoder.ok();
}

void Progress::Encode(std::string& out) const {
  AppendVarints(
      out, {applied_index, applied_term, Unsigned(revision), Unsigned(compact_revision),
            logical_bytes, Unsigned(purge.finished), Unsigned(purge.target),
            Unsigned(purge.next.revision), purge.next.sub, keys, Unsigned(key_counts_revision)});
  AppendVarints(
      out, {untrusted_logins_up_to, etcd_minor, Unsigned(provisional_revision), digest.diverged_at,
            kDigestScheme, digest.start_index, digest.value, digest.start_hash});
}

bool Progress::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  applied_index = decoder.Varint();
  applied_term = decoder.Varint();
  revision = decoder.Signed();
  compact_revision = decoder.Signed();
  logical_bytes = decoder.Varint();
  purge.finished = decoder.Signed();
  purge.target = decoder.Signed();
  purge.next = {decoder.Signed(), static_cast<uint32_t>(decoder.Varint())};
  keys = decoder.Varint();
  key_counts_revision = decoder.Signed();
  digest = {};
  // Release 0.1.0 reads no further, and leaves the rest out whenever it writes.
  if (decoder.empty()) {
    untrusted_logins_up_to = applied_index;
    etcd_minor = 0;
    provisional_revision = 0;
    return decoder.ok();
  }
  untrusted_logins_up_to = decoder.Varint();
  etcd_minor = static_cast<uint32_t>(decoder.Varint());
  provisional_revision = decoder.Signed();
  digest.diverged_at = decoder.Varint();
  if (decoder.Varint() != kDigestScheme) return decoder.ok();
  digest.start_index = decoder.Varint();
  digest.value = decoder.Varint();
  digest.start_hash = decoder.Varint();
  return decoder.ok();
}

}  // namespace bulkhead::applier
