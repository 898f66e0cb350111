# What the reports share. Their input is an array of
# {workload, figure, unit, target, client, server, pair, value, setting}.

def median:
  sort | if length == 0 then null else (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 end;

# Three significant digits, or all those before the point. Below 1: three decimals, or two digits
# if that is more.
def shown($unit):
  if . == null then ""
  else
    (if . >= 100 then 1 elif . >= 10 then 10 elif . >= 1 then 100 elif . >= 0.01 then 1000
     elif . >= 0.001 then 10000 else 100000 end) as $scale
    | "\(. * $scale | round / $scale) \($unit)" | rtrimstr(" ")
  end;

# Like group_by, but in the order of each group's first element.
def gather(key): to_entries | group_by(.value | key) | sort_by(.[0].key) | map(map(.value));

def values_of($server): map(select(.server == $server).value);

# The machine's speed drifts, so each figure is divided by its neighbour in time.
def ratio:
  group_by(.pair)
  | map(values_of("bulkhead")[] / (values_of("etcd")[] | select(. > 0)))
  | median;

# A target such as "=0", ">0" or "<250" is for the figure itself, in every run.
def meets($target):
  ($target[1:] | tonumber) as $bound
  | values_of("bulkhead")
  | if length == 0 then null
    else all(if $target[:1] == "=" then . == $bound elif $target[:1] == "<" then . < $bound else . > $bound end)
    end;

# One object for each figure under each client. What does not apply is null.
def rows:
  gather([.workload, .client, .figure])
  | map(
    .[0] as {$workload, $figure, $unit, $target, $client}
    | ($target | test("^[=><]")) as $absolute
    | (if $absolute then null else ratio end) as $ratio
    | {$workload, $figure, $unit, $ratio,
       client: {cpp: "C++", go: "Go", h2load: "h2load"}[$client],
       bulkhead: (values_of("bulkhead") | median),
       etcd: (values_of("etcd") | median),
       target: (if $target == "-" then null else $target end),
       met: (if $absolute then meets($target)
             elif $target == "-" or $ratio == null then null
             else $ratio <= ($target | tonumber)
             end)});
