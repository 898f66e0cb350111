#pragma once

#include <string>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/format.h"

namespace bulkhead::applier {

// Turns a put or a deletion into rows, and takes them away again. It keeps only buffers.
class ChangeWriter {
 public:
  // Adds every row of a change. `record` is null for a deletion, and must otherwise have its value.
  // `previous` is the key's record before it, if any.
  void Write(Batch& batch, Position position, std::string_view key, const Record* record,
             const Record* previous);
  // Takes back the newest change of a key. `previous` must have its value if that is small.
  void Undo(Batch& batch, Position position, const Change& change, const Record* previous);
  // Removes the record that the change replaced.
  void PurgeReplaced(Batch& batch, Position position, const Change& change);

  // Single rows.
  void PutLatest(Batch& batch, const Record& record);
  void PutOlder(Batch& batch, const Record& record, Position replaced_at);
  // With the row of its value, if that is large.
  void PutChange(Batch& batch, Position position, const Change& change);
  void DeleteChange(Batch& batch, Position position, bool is_large);

 private:
  void DeleteOlder(Batch& batch, std::string_view key, Position replaced_at);
  void MoveLease(Batch& batch, std::string_view key, const Record* from, const Record* to);

  std::string key_;
  std::string row_;
};

}  // namespace bulkhead::applier
