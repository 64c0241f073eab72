# shellcheck shell=bash disable=SC2154
# How a step runs: here, or as jobs through --cmd. These functions see the variables of _when_stale.

# _watch LOG COMMAND...: run in the background and wait, so that a signal to the recipe can end it at once.
_watch() {
  local status=0
  "${@:2}" </dev/null >"$1" 2>&1 &
  child=$!
  wait "$child" || status=$?
  child=
  return "$status"
}

_interrupted() {
  trap '' INT TERM HUP
  if [[ ${child:-} ]]; then
    # shellcheck disable=SC2046
    kill $(_family "$child") 2>/dev/null || true
    wait "$child" || true
  fi
  say "${0##*/}: interrupted; run it again to carry on"
  exit $((128 + $1))
}

# A process and its descendants. Kaldi's run.pl does not pass a signal on to its jobs.
_family() {
  local member
  echo "$1"
  for member in $(pgrep -P "$1"); do _family "$member"; done
}

_fail() {
  tail -n 15 "$1" >&2
  die "$2 failed; the log is $PWD/$1. Mend the cause and run the recipe again"
}

# A log's warnings and its closing line.
_summarise() {
  [[ -e $1 ]] || return 0
  awk '/^sbesv [a-z0-9-]*: / { if (last ~ /warning/) print "  " last; last = $0 }
    END { if (last) print "  " last }' "$1"
}

_logged() { _watch "log/$name.log" "$@" || _fail "log/$name.log" "making ${outputs[0]}"; }

_here() {
  _logged "$@"
  sed 's/^/  /' "log/$name.log" >&2
}

# The folder for a step's unfinished work, which is kept only while it can still be used.
_make_work() {
  work=work/$name/$signature-$nj
  mkdir -p "$work"
  find "work/$name" -mindepth 1 -maxdepth 1 ! -path "$work" -exec rm -rf {} +
}

# A job's script. Launchers that grant no CPUs themselves, such as run.pl, start one job for each core.
# shellcheck disable=SC2016
_job_script() {
  local line=$1 function=$2 threads=$3
  echo 'cd -P ./work/.. || exit'
  echo 'if [ -e "$0.$1.done" ]; then echo "Finished in an earlier run."; exit 0; fi'
  echo '. ./path.sh'
  echo 'export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_ON_NODE:-${NSLOTS:-'"$threads"'}}}'
  declare -f "$function" || true
  printf '%s\n' 'set -ex' "$line" '{ set +x; } 2>/dev/null' ': >"$0.$1.done"'
}

_start_launcher() { cd -P "$launch_folder" && exec "${launcher[@]}" "$@"; }

_unfinished() {
  local job
  pending=()
  for ((job = 1; job <= jobs; job++)); do [[ -e $script.$job.done ]] || pending+=("$job"); done
}

# _launch TAG JOBS LINE [FUNCTION]: run a line of bash, in which $1 is the job's number, through --cmd.
# The launcher sees only plain relative names. Jobs that succeeded in an earlier run are not repeated.
# shellcheck disable=SC2016
_launch() {
  local script=$work/job$1.sh log=log/$name$1.log jobs=$2 job pending words share='' threads='$(nproc)'
  _unfinished
  ((${#pending[@]})) || return 0
  words=("$log" bash "$script" 1)
  if ((jobs > 1)); then
    log=log/$name$1.JOB.log threads=1
    words=("JOB=${pending[0]}:${pending[-1]}" "$log" bash "$script" JOB)
  fi
  _job_script "$3" "${4:-}" "$threads" >"$script"
  for job in "${pending[@]}"; do rm -f "${log/JOB/$job}"; done
  _watch log/launcher.log _start_launcher "${words[@]}" || true
  ls . "$work" "${outputs[@]%/*}" >/dev/null 2>&1 || true # Makes an NFS client look again.

  _unfinished
  if ((${#pending[@]})); then
    log=${log/JOB/${pending[0]}}
    [[ -s $log ]] || log=log/launcher.log
    _fail "$log" "${#pending[@]} of the $jobs job(s) making ${outputs[0]}"
  fi
  if ((jobs > 1)); then share=" (job 1 of $jobs)"; fi
  [[ $1 == .[0-9]* ]] || _summarise "${log/JOB/1}" | sed "s/\$/$share/" >&2 # EM rounds pass in silence.
  for ((job = 2; job <= jobs; job++)); do _summarise "${log/JOB/$job}" | grep -E 'warning|skipped' >&2 || true; done
}

_as_job() {
  local work
  if [[ ${launcher[*]} == 'sbesv run-local' ]]; then # A launcher would add nothing but its start-up time.
    _logged "$@"
    _summarise "log/$name.log" >&2
  else
    rm -rf "work/$name"
    _make_work
    _launch '' 1 "${*@Q}" "$1"
  fi
}

# The shards of an output, in $work, as words for a job's script. $1 is a number, a range or the text $1.
_shards() { printf '%s' "$work/$1.${2//\//-}"; }

# shellcheck disable=SC2016
_as_array() {
  local work word line="$1 $2 --job \$1/$nj" merges=()
  _make_work
  for word in "${@:3}"; do
    if _is_output "$word"; then line+=" $(_shards '$1' "$word")"; else line+=" ${word@Q}"; fi
  done
  _launch '' "$nj" "$line"
  for word in "${outputs[@]}"; do merges+=("sbesv merge $(_shards "{1..$nj}" "$word") $word"$'\n'); done
  rm -f "$work"/job.merge.*
  _launch .merge 1 "${merges[*]}"
}

_as_sharing_array() {
  local work rest=("${@:3}")
  _make_work
  _launch '' "$nj" "$1 $2 --job \$1/$nj ${rest[*]@Q}"
}

# The words are sbesv train-KIND --SIZE N --num-iters N INPUT... MODEL, and the last input is the features.
_as_rounds() {
  local work kind=${2#train-} rounds=$6 feats=${*: -2:1} round old new stats
  _make_work
  new=$work/0.h5
  _launch .0 1 "sbesv init-$kind $3 $4 $7 $new"
  for ((round = 1; round <= rounds; round++)); do
    old=$new new=$work/$round.h5 stats=$work/stats.$round
    ((round < rounds)) || new=${!#}
    _launch ".$round.stats" "$nj" "sbesv accumulate-$kind --job \$1/$nj $old $feats $stats.\$1.h5"
    _launch ".$round" 1 "sbesv sum-stats $stats.{1..$nj}.h5 $stats.h5; sbesv update-$kind $old $stats.h5 $new"
    rm -f "$stats".*
  done
  _summarise "log/$name.$rounds.log" >&2
}
