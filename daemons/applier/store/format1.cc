#include "daemons/applier/store/format1.h"

#include "daemons/applier/store/coding.h"
#include "proto/etcd/mvcc.pb.h"

namespace bulkhead::applier::format1 {
namespace {

using mvccpb::KeyValue;

constexpr uint64_t kBump = 0;
constexpr uint64_t kDeletion = 1;
constexpr uint64_t kPut = 2;

}  // namespace

void EncodeRecord(const Record& record, std::string& out) {
  wire::AppendVarint(out, record.sub);
  record.AppendBody(out);
}

bool DecodeRecord(std::string_view key, std::string_view bytes, Record& record) {
  Decoder decoder(bytes);
  record = {.key = key, .sub = static_cast<uint32_t>(decoder.Varint())};
  while (!decoder.empty()) {
    const Decoder::Field field = decoder.NextField();
    switch (field.number) {
      case KeyValue::kCreateRevisionFieldNumber:
        record.create_revision = field.integer;
        break;
      case KeyValue::kModRevisionFieldNumber:
        record.mod_revision = field.integer;
        break;
      case KeyValue::kVersionFieldNumber:
        record.version = field.integer;
        break;
      case KeyValue::kValueFieldNumber:
        record.value = field.bytes;
        break;
      case KeyValue::kLeaseFieldNumber:
        record.lease = field.integer;
        break;
      default:
        return false;
    }
  }
  record.Seal();
  return decoder.ok() && record.mod_revision > 0;
}

void EncodeChange(const Change& change, std::string& out) {
  wire::AppendVarint(out, change.is_delete ? kDeletion : change.is_put() ? kPut : kBump);
  wire::AppendVarint(out, change.replaced.revision);
  wire::AppendVarint(out, change.replaced.sub);
  wire::AppendVarint(out, change.replaced_bytes);
  if (change.is_put()) {
    wire::AppendVarint(out, change.record.KeyValueSize());
    AppendBigEndian(out, change.record.crc, sizeof change.record.crc);
  }
  out.append(change.key);
}

bool DecodeChange(std::string_view bytes, Change& change) {
  Decoder decoder(bytes);
  const uint64_t kind = decoder.Varint();
  change = {.is_delete = kind == kDeletion,
            .replaced = {decoder.Signed(), static_cast<uint32_t>(decoder.Varint())},
            .replaced_bytes = decoder.Varint()};
  if (kind == kPut) {
    decoder.Varint();  // The record's size.
    change.record.crc = static_cast<uint32_t>(decoder.BigEndian(sizeof change.record.crc));
  }
  change.key = decoder.rest();
  return decoder.ok() && kind <= kPut && (kind == kBump) == change.key.empty();
}

}  // namespace bulkhead::applier::format1
