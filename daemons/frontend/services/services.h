#pragma once

// Each adds one gRPC service's methods to the table.
namespace bulkhead::frontend {

class HealthService;
class Methods;
class WatchHub;
class KeyCleaner;

void AddKvService(Methods& methods);
void AddWatchService(Methods& methods, WatchHub& hub);
void AddLeaseService(Methods& methods);
void AddClusterService(Methods& methods);
void AddMaintenanceService(Methods& methods, HealthService& health);
void AddDowngrade(Methods& methods);  // Part of Maintenance.
void AddLockService(Methods& methods, KeyCleaner& key_cleaner);
void AddElectionService(Methods& methods, KeyCleaner& key_cleaner);
void AddAuthService(Methods& methods);

}  // namespace bulkhead::frontend
