#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> MemberFlags() {
  return {
      Plain("name", "default", &Config::name, "This member's name."),
      Path(Plain("data-dir", "", &Config::data_dir, "Where its data lives. Default: <name>.etcd")),
      Path(Plain("wal-dir", "", &Config::wal_dir,
                 "Where its log lives. Default: <data-dir>/member/wal")),
      Plain("snapshot-count", "10000", &Config::snapshot_count,
            "Applied entries after which the store is flushed and the log cut."),
      Plain("snapshot-catchup-entries", "5000", &Config::snapshot_catchup_entries,
            "Entries kept after a cut, for followers that are behind. At most 256 MiB are kept."),
      Plain("unsafe-no-fsync", "false", &Config::unsafe_no_fsync,
            "Do not sync the log. A power cut then loses acknowledged writes."),
      Plain("quota-backend-bytes", "0", &Config::quota_backend_bytes,
            "Raise NOSPACE at this size. 0 means 2 GiB; a negative number, never."),
      Plain("store-memory-bytes", "0", &Config::store_memory_bytes,
            "Memory for the store's write buffers and cache. 0 is 256 MiB, or less under a memory "
            "limit."),
      Plain("mend-store", "true", &Config::mend_store,
            "Rebuild a store that is damaged, or differs, from a healthy majority."),
      OneOf({"not-yet", "write-only", "write-only-skip-check", "write-only-drop-data", "gone"},
            Plain("v2-deprecation", "write-only", &Config::v2_deprecation,
                  "write-only-drop-data adopts an etcd without its keys of the v2 API.")),
      OneOf({"periodic", "revision"},
            Plain("auto-compaction-mode", "periodic", &Settings::auto_compaction_mode,
                  "periodic or revision.")),
      Plain("auto-compaction-retention", "0", &Settings::auto_compaction_retention,
            "History to keep: a duration or hours, or revisions. 0 keeps all."),
  };
}

}  // namespace bulkhead::supervisor
