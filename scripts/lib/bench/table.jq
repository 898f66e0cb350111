# The figures as a Markdown table.
include "figures";

def verdict: if . == null then "" elif . then "yes" else "**no**" end;

"| Workload | Figure | Client | Bulkhead | etcd | Ratio | Target | Met |",
"|---|---|---|--:|--:|--:|--:|---|",
(rows[]
  | .unit as $unit
  | [.workload, .figure, .client, (.bulkhead, .etcd | shown($unit)), (.ratio | shown("")), .target // "", (.met | verdict)]
  | "| \(join(" | ")) |")
