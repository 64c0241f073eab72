# shellcheck shell=bash disable=SC2154
# Steps that run only when something has changed. The working directory is the experiment folder.
#
#   step COMMAND...       run here
#   heavy COMMAND...      run as one job, through --cmd
#   split COMMAND...      run as --nj jobs, each with --job I/N, and merge their outputs
#   spread COMMAND...     the same for a command whose jobs share one output folder, as augment-data's do
#   in_rounds COMMAND...  train a UBM or an i-vector extractor, with each EM pass as --nj jobs
#   chain FUNCTION...     run a function of further steps, whose own outputs it may delete
#
# The last word is the output, unless -o OUTPUT (repeatable) comes first. Any other word that names a file or
# a folder is an input, and -i INPUT adds one. A step is finished when its stamp matches its words, its inputs
# and its outputs. --nj and --cmd are not in the stamp, since they do not change results.

declare -A declared=() # The outputs of every step so far, run or not.
condition_folders=('' session/ telephone/ disjoint/)
results=(RESULTS.md "${condition_folders[@]/%/results.json}" "${condition_folders[@]/%/det.png}")
active=true

step() { _when_stale _here "$@"; }
heavy() { _when_stale _as_job "$@"; }
split() { _when_stale _as_array "$@"; }
spread() { _when_stale _as_sharing_array "$@"; }
in_rounds() { _when_stale _as_rounds "$@"; }
chain() { _when_stale _in_this_shell "$@"; }

# stage NUMBER TITLE: the steps that follow belong to this stage.
stage() {
  (($1 <= stop_stage)) || exit 0
  if (($1 < stage)); then active=false; else active=true && say "Stage $1: $2"; fi
}

# Describe files so that any change shows: archives and audio by size and time, and the rest by content.
_describe() {
  local path texts=() archives=()
  for path; do
    if [[ -d $path && -f $path/wav.scp ]]; then
      find -L "$path" -maxdepth 1 -type f -exec cksum {} + | sort
      # A line may be a command, so each of its words is tried as a file too.
      awk '{ sub(/^[ \t]*[^ \t]+[ \t]+/, ""); sub(/[ \t\r]+$/, ""); if (/\|$/) gsub(/[ \t]+/, "\n") } 1' \
        "$path/wav.scp" | xargs -r -d '\n' stat -L -c '%s %.9Y' -- 2>/dev/null || true
    elif [[ -d $path ]]; then
      { find -L "$path" -samefile . -prune -o -type f -printf '%P %s %T@\n' 2>/dev/null || true; } | sort
    elif [[ -f $path && $path == *.h5 ]]; then
      archives+=("$path")
    elif [[ -f $path ]]; then
      texts+=("$path")
    fi
  done
  ((${#archives[@]} == 0)) || stat -L -c '%n %s %.9Y' -- "${archives[@]}"
  ((${#texts[@]} == 0)) || cksum -- "${texts[@]}"
}

# The text of a function and of those that it calls, so that editing any of them shows.
_code() {
  local word words waiting=("$1") seen=' step heavy split spread in_rounds chain '
  while ((${#waiting[@]})); do
    word=${waiting[-1]}
    unset 'waiting[-1]'
    if [[ $word =~ ^[a-z_]+$ && $seen != *" $word "* ]] && declare -F "$word" >/dev/null; then
      seen+="$word "
      read -rd '' -a words < <(declare -f "$word") || true
      printf '%s\n' "${words[@]}"
      waiting+=("${words[@]}")
    fi
  done
}

_digest() { sha256sum | cut -c 1-16; }

_is_output() {
  local output
  for output in "${outputs[@]}"; do [[ $1 != "$output" ]] || return 0; done
  return 1
}

_when_stale() {
  local runner=$1 inputs=() outputs=() word name signature stamp
  shift
  while [[ $1 == -[io] ]]; do
    if [[ $1 == -i ]]; then inputs+=("$2"); else outputs+=("$2"); fi
    shift 2
  done
  ((${#outputs[@]})) || outputs=("${!#}")
  for word in "${outputs[@]}"; do
    # shellcheck disable=SC2034
    declared[$word]=1
    [[ -e $word || ! -e unused/$word ]] || mv "unused/$word" "$word"
  done
  $active || return 0

  for word in "${@:2}"; do _is_output "$word" || inputs+=("$word"); done
  name=${outputs[0]%.h5} name=${name//\//-} stamp=stamps/$name
  signature=$({ printf '%s\0' "$@"; _code "$1"; _describe "${inputs[@]}"; } | _digest)
  [[ ! -e $stamp || $(<"$stamp") != "$signature $(_describe "${outputs[@]}" | _digest)" ]] || return 0

  rm -f "$stamp" "${results[@]}"
  for word in "${outputs[@]}"; do
    [[ $word == */* ]] || word=./$word
    mkdir -p "${word%/*}"
    rm -f "${word%/*}/.${word##*/}".*.tmp # Left by a kill -9.
  done
  [[ $nj != 1 || $runner != _as_* ]] || runner=_as_job
  "$runner" "$@"
  echo "$signature $(_describe "${outputs[@]}" | _digest)" >"$stamp"
  rm -rf "work/$name"
}

_in_this_shell() { "$@"; }

# into COMMAND... FILE: write what a command prints to a file, which appears only when it is whole.
into() {
  local file=./${!#}
  local temporary=${file%/*}/.${file##*/}.$$.tmp
  "${@:1:$#-1}" >"$temporary" && mv "$temporary" "$file"
}
