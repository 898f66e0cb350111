#include "daemons/applier/background_hash.h"

namespace bulkhead::applier {

struct BackgroundHash::Work {
  Work(Store& store, int64_t revision)
      : view(store.Pin()),
        hasher(revision, store.progress().compact_revision, /*for_compaction=*/false) {}

  // A step has these to itself.
  std::shared_ptr<const View> view;
  KvHasher hasher;
  std::optional<KvHash> step_result;

  std::optional<uint32_t> result;
  bool abandoned = false;
};

BackgroundHash::BackgroundHash(Host& host, Store& store, int64_t revision)
    : work_(std::make_shared<Work>(store, revision)) {
  Run(host, work_);
}

BackgroundHash::~BackgroundHash() { work_->abandoned = true; }

std::optional<uint32_t> BackgroundHash::result() const { return work_->result; }

void BackgroundHash::Run(Host& host, const std::shared_ptr<Work>& work) {
  const auto step = [work] {
    Budget budget = Budget::Background();
    work->step_result = work->hasher.Step(*work->view, budget);
  };
  host.Run(Lane::kScan, step, [&host, work] {
    if (work->step_result) {
      work->result = work->step_result->hash;
      work->view.reset();
    } else if (!work->abandoned) {
      Run(host, work);
    }
  });
}

}  // namespace bulkhead::applier
