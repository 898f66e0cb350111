# The ratios that have targets, as an SVG chart. Each bar runs from etcd's figure to Bulkhead's.
include "figures";

def width: 940;
def plot_left: 390;
def plot_right: 750;
def plot_top: 100;
def row_height: 24;

def element($name; $attributes; $content):
  "<\($name)\($attributes | to_entries | map(" \(.key)=\"\(.value)\"") | add // "")>\($content)</\($name)>";
def text($x; $y; $class; $words): element("text"; {$x, $y, $class}; $words | @html);
def box($x; $y; $width; $height; $class): element("rect"; {$x, $y, $width, $height, $class}; "");

# It paints its own background, since a page's theme need not be the reader's system's.
def style: "
  text { font: 13px system-ui, Helvetica, Arial, sans-serif; fill: #1f2328 }
  .title { font-size: 16px } .title, .strong { font-weight: bold }
  .end { text-anchor: end } .middle { text-anchor: middle }
  .page { fill: #ffffff } .band { fill: #f3f5f7 } .grid { fill: #d1d9e0 } .ink { fill: #1f2328 }
  .faint { fill: #59636e } .met { fill: #2a78d6 } .missed { fill: #d1450f }
  @media (prefers-color-scheme: dark) {
    text, .ink { fill: #f0f6fc } .page { fill: #0d1117 } .band { fill: #181e26 } .grid { fill: #3d444d }
    .faint { fill: #9ea7b3 } .met { fill: #4493f8 } .missed { fill: #ff8a4c }
  }
";

def legend:
  text(16; 28; "title"; "Bulkhead's figure divided by etcd's"),
  text(16; 50; "faint"; "Log scale. Further left is better."),
  box(plot_left; 40; 22; 12; "met"), text(plot_left + 28; 50; "ink"; "target met"),
  box(plot_left + 120; 40; 22; 12; "missed"), text(plot_left + 148; 50; "ink"; "target missed"),
  box(plot_left + 262; 36; 3; 20; "ink"), text(plot_left + 272; 50; "ink"; "target"),
  text(plot_right + 60; plot_top - 10; "faint end"; "ratio"),
  text(plot_right + 110; plot_top - 10; "faint end"; "target");

rows
| map(select(.ratio != null and .target != null) | .limit = (.target | tonumber))
| gather([.workload, .figure])
| (add // []) as $rows
| [$rows[] | .ratio, .limit | select(. > 0) | log10] as $logs
| ([($logs + [-1] | min | floor), -3] | max) as $lowest
| ($logs + [0.2] | max + 0.1) as $highest
| (plot_top + row_height * ($rows | length)) as $bottom
# The smallest ratios are drawn at the end of the scale, or they would squeeze the rest.
| def place:
    ([., pow(10; $lowest)] | max | log10) as $log
    | plot_left + (plot_right - plot_left) * ($log - $lowest) / ($highest - $lowest) | round;
  def each_row(draw): $rows | to_entries[] | .value + {y: (plot_top + row_height * .key), odd: (.key % 2 == 1)} | draw;

"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"\(width)\" height=\"\($bottom + 16)\" viewBox=\"0 0 \(width) \($bottom + 16)\" role=\"img\">",
element("title"; {}; "Bulkhead beside etcd: \($rows | map(select(.met)) | length) of \($rows | length) ratios meet their targets"),
element("style"; {}; style),
box(0; 0; width; $bottom + 16; "page"),
legend,
each_row(select(.odd | not) | box(8; .y; width - 16; row_height; "band")),
(range($lowest; $highest) | pow(10; .) | place as $x
  | box($x; plot_top - 4; 1; $bottom - plot_top + 4; if . == 1 then "faint" else "grid" end),
    text($x; plot_top - 10; "faint middle"; if . == 1 then "1 (etcd)" elif . < 0.002 then "≤ 0.001" else shown("") end)),
each_row(
  (if .met then "met" else "missed" end) as $verdict
  | ([1, .ratio | place] | sort) as [$from, $to]
  | text(16; .y + 17; "strong"; .workload),
    text(136; .y + 17; "ink"; .figure),
    text(plot_left - 12; .y + 17; "faint end"; .client),
    box($from; .y + 6; [$to - $from, 2] | max; 12; $verdict),
    box((.limit | place) - 1; .y + 2; 3; 20; "ink"),
    text(plot_right + 60; .y + 17; "strong end"; .ratio | shown("")),
    text(plot_right + 110; .y + 17; "faint end"; .target),
    text(plot_right + 118; .y + 17; "strong \($verdict)"; $verdict)),
"</svg>"
