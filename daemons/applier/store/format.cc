#include "daemons/applier/store/format.h"

#include "daemons/applier/store/coding.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {
namespace {

// The first field of an encoded Change.
constexpr uint64_t kBump = 0;
constexpr uint64_t kDeletion = 1;
constexpr uint64_t kPut = 2;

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

void AppendVarints(std::string& out, std::initializer_list<uint64_t> values) {
  for (const uint64_t value : values) wire::AppendVarint(out, value);
}

uint64_t Unsigned(int64_t value) { return static_cast<uint64_t>(value); }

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

void Record::Encode(std::string& out) const {
  wire::AppendVarint(out, sub);
  wire::AppendNumber(out, kCreateRevisionField, create_revision);
  wire::AppendNumber(out, kModRevisionField, mod_revision);
  wire::AppendNumber(out, kVersionField, version);
  if (!value.empty()) wire::AppendBytes(out, kValueField, value);
  wire::AppendNumber(out, kLeaseField, lease);
}

bool Record::Decode(std::string_view its_key, std::string_view bytes) {
  Decoder decoder(bytes);
  *this = {.key = its_key, .sub = static_cast<uint32_t>(decoder.Varint()), .stored = bytes};
  body = decoder.rest();
  while (!decoder.empty()) {
    const Decoder::Field field = decoder.NextField();
    switch (field.number) {
      case kCreateRevisionField:
        create_revision = field.integer;
        break;
      case kModRevisionField:
        mod_revision = field.integer;
        break;
      case kVersionField:
        version = field.integer;
        break;
      case kValueField:
        value = field.bytes;
        break;
      case kLeaseField:
        lease = field.integer;
        break;
      default:
        return false;
    }
  }
  return decoder.ok() && mod_revision > 0;
}

uint64_t Record::LogicalBytes() const { return kChangeBytes + key.size() + body.size(); }

size_t Record::KeyValueSize() const { return wire::BytesSize(kKeyField, key.size()) + body.size(); }

void Record::AppendKeyValue(std::string& out) const {
  wire::AppendBytes(out, kKeyField, key);
  out.append(body);
}

void Record::AppendField(std::string& out, uint32_t field) const {
  wire::AppendPrefix(out, field, KeyValueSize());
  AppendKeyValue(out);
}

RecordChecksum Record::Checksum() const {
  std::string prefix;
  wire::AppendPrefix(prefix, kKeyField, key.size());
  uint32_t crc = 0;
  for (const std::string_view part : {std::string_view(prefix), key, body}) {
    crc = etcd_files::ExtendCrc32c(crc, part);
  }
  return {static_cast<uint32_t>(KeyValueSize()), crc};
}

Record Record::WithoutValue(bool keep_lease, std::string& buffer) const {
  Record result = *this;
  result.value = {};
  if (!keep_lease) result.lease = 0;
  buffer.clear();
  result.Encode(buffer);
  CHECK(result.Decode(key, buffer));
  return result;
}

void AppendDeletedKeyValue(std::string& out, std::string_view key, int64_t revision) {
  wire::AppendBytes(out, kKeyField, key);
  wire::AppendNumber(out, kModRevisionField, revision);
}

void Change::Encode(std::string& out) const {
  const uint64_t kind = is_delete ? kDeletion : checksum.size != 0 ? kPut : kBump;
  AppendVarints(out, {kind, Unsigned(replaced.revision), replaced.sub, replaced_bytes});
  if (kind == kPut) {
    wire::AppendVarint(out, checksum.size);
    AppendBigEndian(out, checksum.crc, sizeof checksum.crc);
  }
  out.append(key);
}

bool Change::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  const uint64_t kind = decoder.Varint();
  is_delete = kind == kDeletion;
  replaced = {decoder.Signed(), static_cast<uint32_t>(decoder.Varint())};
  replaced_bytes = decoder.Varint();
  checksum = {};
  if (kind == kPut) {
    checksum = {static_cast<uint32_t>(decoder.Varint()),
                static_cast<uint32_t>(decoder.BigEndian(sizeof(RecordChecksum::crc)))};
  }
  key = decoder.rest();
  return decoder.ok() && kind <= kPut && (kind != kBump || key.empty());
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
