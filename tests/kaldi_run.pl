#!/usr/bin/env perl
# A stand-in for Kaldi's launchers, with their documented habits: every JOB is replaced, words are
# re-quoted naively for bash, the working directory is not quoted at all, jobs get only PATH and source
# ./path.sh, and all of them start at once.
use strict;
use Cwd;
use File::Basename;
use File::Path qw(make_path);

splice @ARGV, 0, 2 while $ARGV[0] =~ /^--/;
my ($first, $last, $array) = (1, 1, 0);
if ($ARGV[0] =~ /^JOB=(\d+):(\d+)$/) { ($first, $last, $array) = ($1, $2, 1); shift }
my $log = shift;
my $command = join " ", map { /^\S+$/ ? $_ : /"/ ? "'$_'" : "\"$_\"" } @ARGV;

for my $job ($first .. $last) {
    next if fork;
    if ($array) { s/JOB/$job/g for $log, $command }
    make_path dirname $log;
    %ENV = (PATH => $ENV{PATH});
    exec "bash", "-c", "cd " . getcwd() . " && . ./path.sh && ( $command ) >$log 2>&1";
}
my $failed = 0;
while (wait != -1) { $failed++ if $? }
print STDERR "kaldi_run.pl: $failed failed, log is in $log\n" if $failed;
exit($failed ? 1 : 0);
