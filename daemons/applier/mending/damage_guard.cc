#include "daemons/applier/mending/damage_guard.h"

#include "daemons/applier/mending/rules.h"

namespace bulkhead::applier {

void DamageGuard::OnFailure(const absl::Status& reason) {
  if (!absl::IsDataLoss(reason)) process_.Fail(reason);
  const std::lock_guard lock(failing_);
  const std::string damage(reason.message());
  std::string objection = mending::ObjectionOf(config_, directory_);
  if (objection.empty()) {
    const absl::Status noted = directory_.WriteMendState({MendState::Stage::kDamaged, damage});
    if (noted.ok()) process_.Fail(absl::UnavailableError(damage));
    objection = std::string(noted.message());
  }
  process_.Fail(mending::GiveUp(damage, objection));
}

}  // namespace bulkhead::applier
