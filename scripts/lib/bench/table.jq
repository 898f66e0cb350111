# Turns an array of {workload, figure, unit, target, server, pair, value} into a Markdown table.

def median:
  sort | if length == 0 then null else (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 end;

# Three significant digits, or all those before the point.
def shown($unit):
  if . == null then ""
  else
    (if . >= 100 then 1 elif . >= 10 then 10 elif . >= 1 then 100 else 1000 end) as $scale
    | "\(. * $scale | round / $scale) \($unit)" | rtrimstr(" ")
  end;

def values_of($server): map(select(.server == $server).value);

# The machine's speed drifts, so each figure is divided by its neighbour in time.
def ratio:
  group_by(.pair)
  | map(values_of("bulkhead")[] / (values_of("etcd")[] | select(. > 0)))
  | median;

def verdict: if . then "yes" else "**no**" end;

# A target such as "=0", ">0" or "<250" is for the figure itself, in every run.
def meets($target):
  ($target[1:] | tonumber) as $bound
  | values_of("bulkhead")
  | if length == 0 then ""
    else all(if $target[:1] == "=" then . == $bound elif $target[:1] == "<" then . < $bound else . > $bound end) | verdict
    end;

def row:
  .[0] as {$workload, $figure, $unit, $target}
  | (if $target | test("^[=><]") then null else ratio end) as $ratio
  | [$workload, $figure, (values_of("bulkhead", "etcd") | median | shown($unit)), ($ratio | shown(""))]
    + if $target == "-" then ["", ""]
      elif $target | test("^[=><]") then [$target, meets($target)]
      elif $ratio == null then [$target, ""]
      else [$target, ($ratio <= ($target | tonumber) | verdict)]
      end
  | "| \(join(" | ")) |";

"| Workload | Figure | Bulkhead | etcd | Ratio | Target | Met |",
"|---|---|--:|--:|--:|--:|---|",
(to_entries | group_by(.value | [.workload, .figure]) | sort_by(.[0].key)[] | map(.value) | row)
