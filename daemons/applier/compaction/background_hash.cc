#include "daemons/applier/compaction/background_hash.h"

namespace bulkhead::applier {
namespace {

BackgroundHash::Step HashKvStep(int64_t revision, int64_t compact_revision,
                                const std::shared_ptr<KvHash>& whole) {
  return [whole, hasher = KvHasher(revision, compact_revision, /*for_compaction=*/false)](
             const View& view, Budget& budget) mutable -> std::optional<uint64_t> {
    const std::optional<KvHash> result = hasher.Step(view, budget);
    if (!result) return std::nullopt;
    *whole = *result;
    return result->hash;
  };
}

}  // namespace

struct BackgroundHash::Work {
  // While a step runs, only its thread may touch these three.
  std::shared_ptr<const View> view;
  Step step;
  std::optional<uint64_t> step_result;

  std::optional<uint64_t> result;
  bool abandoned = false;
};

BackgroundHash::BackgroundHash(Host& host, Store& store, Step step)
    : work_(std::make_shared<Work>(Work{store.Pin(), std::move(step)})) {
  Run(host, work_);
}

BackgroundHash::~BackgroundHash() { work_->abandoned = true; }

std::optional<uint64_t> BackgroundHash::result() const { return work_->result; }

void BackgroundHash::Run(Host& host, const std::shared_ptr<Work>& work) {
  const auto step = [work] {
    Budget budget = Budget::Background();
    work->step_result = work->step(*work->view, budget);
  };
  host.Run(Lane::kScan, step, [&host, work] {
    if (work->step_result) {
      work->result = work->step_result;
      work->view.reset();
    } else if (!work->abandoned) {
      Run(host, work);
    }
  });
}

BackgroundKvHash::BackgroundKvHash(Host& host, Store& store, int64_t revision)
    : work_(host, store, HashKvStep(revision, store.progress().compact_revision, hash_)) {}

}  // namespace bulkhead::applier
