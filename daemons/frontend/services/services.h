#pragma once

#include "daemons/frontend/backend/admission.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/services/health_service.h"
#include "daemons/frontend/services/key_cleaner.h"

// Each function adds one gRPC service's methods to the table. For Watch, see watch_stream.h.
namespace bulkhead::frontend {

void AddKvService(Methods& methods);
void AddLeaseService(Methods& methods);
void AddClusterService(Methods& methods);
void AddMaintenanceService(Methods& methods, HealthService& health);
void AddDowngrade(Methods& methods);  // Part of Maintenance.
void AddLockService(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters);
void AddElectionService(Methods& methods, KeyCleaner& key_cleaner, Pool& waiters);
void AddAuthService(Methods& methods);
void AddOperationsService(Methods& methods);

}  // namespace bulkhead::frontend
