# Usage: perl memory_rise.pl PID...
# On SIGTERM, prints the most that the processes' anonymous and shared memory has risen, in MB.
# It reads the kernel's counters, since working out PSS this often would slow the processes down.
use strict;
use warnings;
use List::Util qw(max sum);
use Time::HiRes qw(sleep);

sub kib {
  open(my $file, '<', "/proc/$_[0]/status") or die "process $_[0] has gone\n";
  return sum(map { /^Rss(?:Anon|Shmem):\s*(\d+)/ } <$file>) // die "process $_[0] has ended\n";
}

my $stopped = 0;
$SIG{TERM} = sub { $stopped = 1 };
my $peak = my $first = sum(map { kib($_) } @ARGV);
until ($stopped) {
  sleep 0.01;
  $peak = max($peak, sum(map { kib($_) } @ARGV));
}
print +($peak - $first) * 1024 / 1e6, "\n";
