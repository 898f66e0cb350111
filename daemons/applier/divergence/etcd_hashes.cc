#include "daemons/applier/divergence/etcd_hashes.h"

#include <algorithm>

#include "shared/api/divergence_errors.h"

namespace bulkhead::applier {
namespace {

// Returns false if the hash is not there yet.
bool Complete(const KvHash* hash, notepb::EtcdHashAnswer& answer) {
  if (hash == nullptr) return false;
  answer.set_hash(hash->hash);
  answer.set_compact_revision(hash->compact_revision);
  if (hash->has_variants) answer.set_error("bulkhead: with no key, members' hashes can differ");
  return true;
}

}  // namespace

void EtcdHashes::OnNote(const notepb::Note& note) {
  if (!note.has_etcd_hash_question()) return;
  if (tasks_.size() == kTasksMax) tasks_.pop_front();
  notepb::EtcdHashAnswer& answer = tasks_.emplace_back().answer;
  answer.set_token(note.etcd_hash_question().token());
  answer.set_hash_revision(std::max<int64_t>(note.etcd_hash_question().revision(), 0));
}

void EtcdHashes::Tick(bool is_out_of_service) {
  tasks_.remove_if([&](Task& task) {
    if (is_out_of_service) {
      task.answer.set_error(errors::kDiverged.text);
    } else if (!Advance(task)) {
      return false;
    }
    notepb::Note note;
    *note.mutable_etcd_hash_answer() = task.answer;
    raft_.SendNote(0, note);
    return true;
  });
}

bool EtcdHashes::Advance(Task& task) {
  notepb::EtcdHashAnswer& answer = task.answer;
  if (task.hash) return Complete(task.hash->result(), answer);
  const Progress& progress = state_.store().progress();
  answer.set_revision(progress.revision);
  if (compactor_.KeepsHash(answer.hash_revision()))
    return Complete(compactor_.FindHash(answer.hash_revision()), answer);
  if (const absl::Status status = state_.kv().CheckReadable(answer.hash_revision()); !status.ok()) {
    answer.set_error(std::string(status.message()));
    return true;
  }
  if (answer.hash_revision() == 0) answer.set_hash_revision(progress.revision);
  task.hash.emplace(host_, state_.store(), answer.hash_revision());
  return false;
}

}  // namespace bulkhead::applier
