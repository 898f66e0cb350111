# How the figures were measured, as a Markdown list.
include "figures";

# A line for each value that `text` takes. Where there are several, it names their workloads.
def lines($name; text):
  gather(.setting | text)
  | (length > 1) as $several
  | .[]
  | "- \($name): \(.[0].setting | text)"
    + if $several then ", for: " + (gather([.workload, .client]) | map(.[0] | "\(.workload) (\(.client))") | join(", "))
      else ""
      end;

lines("Servers"; .servers | join("; ")),
"- Load, on the same machine: "
  + (map({cpp: "C++ is bulkhead-bench", go: "Go is etcd's Go client", h2load: "h2load is nghttp2's"}[.client]) | unique | join("; ")),
lines("Machine"; .machine),
lines("Runs of each server"; "\(.pairs), at scale \(.scale), on \(.date); figures are medians"),
if any(.setting | .pairs < 3 or .scale != 1)
then "- This is only a quick look: the targets are for three or more pairs at scale 1."
else empty
end
