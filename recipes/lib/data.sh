# shellcheck shell=bash disable=SC2154,SC2016
# From a corpus to what the systems read: data/{background,enrol,test}, enrol.spk2utt and trials.

# prepare SOURCE DATA [OPTION...]: from a folder of recordings, or from a Kaldi data directory.
prepare() {
  local table tables=()
  if [[ -f $1/wav.scp ]]; then
    step _copy_data "$1" "from=$started_in" "$2" # A bare folder would count as an input.
  else
    for table in spk2gender SPEAKERS.TXT vox1_meta.csv vox2_meta.csv; do tables+=(-i "${1%/*}/$table"); done
    step "${tables[@]}" sbesv prepare-data "${@:3}" "$1" "$2"
  fi
}

# As in Kaldi, relative paths and commands in wav.scp start from the directory in which the recipe was started.
_copy_data() {
  local -x from=${2#from=} quoted
  quoted="'${from//\'/\'\\\'\'}'"
  sbesv combine-data "$1" "$3" && into awk '
    /\|$/ { $0 = $1 " cd " ENVIRON["quoted"] " &&" substr($0, length($1) + 1) }
    !/\|$/ && $2 !~ /^\// { $0 = $1 " " ENVIRON["from"] "/" substr($0, length($1) + 2) } 1' "$3/wav.scp"{,}
}

# check_audio DATA UNUSABLE [SKIP_BAD]: decode everything, and list the utterances that --skip-bad leaves out.
# Only a front end can tell which have too little speech, so --skip-bad tries a small one.
check_audio() {
  if ${3:-$skip_bad}; then
    split sbesv extract-mfcc --skip-bad --num-ceps 2 --delta-order 0 "$1" "$2.tried.h5"
    step _list_absent "$2.tried.h5" "$1/utt2spk" "$2"
  else
    heavy _require_usable "$1" "$2"
  fi
}

_list_absent() { sbesv info --ids "$1" | into awk "$_UNLISTED" /dev/stdin "$2" "$3"; }

_require_usable() {
  sbesv validate-data "$1" >"$2" && return
  [[ ! -s $2 ]] || echo "The recipe's --skip-bad leaves out bad files, and its --channel chooses a side."
  return 1
}

_UNLISTED='FILENAME == ARGV[1] { listed[$1]; next } !($1 in listed) { print $1 }'

# keep_usable DATA UNUSABLE OUT_DATA
keep_usable() {
  step into awk "$_UNLISTED" "$2" "$1/utt2spk" "$3.list"
  step sbesv subset-data --utt-list "$3.list" "$1" "$3"
}

# apply_protocol PROTOCOL DATA UNUSABLE [FOLDER/]: split the usable part of DATA as make-trials' files say.
apply_protocol() {
  local at=${4:-} list part
  for list in enrol session; do
    step into awk "$_USABLE_MEMBERS" "$3" "$1/$list.spk2utt" "$at$list.spk2utt"
    part=${list/session/test}
    step into awk '{ for (i = 2; i <= NF; i++) print $i }' "$at$list.spk2utt" "${at}data/$part.list"
    step sbesv subset-data --utt-list "${at}data/$part.list" "$2" "${at}data/$part"
  done
  usable_trials "${at}enrol.spk2utt" "${at}data/test.list" "$1/trials" "${at}trials"
}

_USABLE_MEMBERS='FILENAME == ARGV[1] { bad[$1]; next }
{ kept = ""; for (i = 2; i <= NF; i++) if (!($i in bad)) kept = kept " " $i; if (kept != "") print $1 kept }'

# usable_trials MODELS TESTS TRIALS OUT_TRIALS: the trials whose two ids start lines of the two lists.
usable_trials() {
  step into awk 'FILENAME == ARGV[1] { models[$1]; next }
    FILENAME == ARGV[2] { tests[$1]; next }
    $1 in models && $2 in tests { print; next }
    { dropped++ }
    END { if (dropped) print "left out " dropped " trials of " FILENAME ", for unusable audio" >"/dev/stderr" }' "$@"
}

# use_condition NAME: say where a test condition's trials and scores are ($at), which data directory its audio
# is ($audio), and which list, if any, joins its utterances into tests ($groups).
# shellcheck disable=SC2034
use_condition() {
  case $1 in
  test) at='' audio=test groups='' ;;
  session) at=session/ audio=test groups=session.spk2utt ;;
  *) at=$1/ audio=$1 groups='' ;;
  esac
}

# extract mfcc|plp CONF DATA FEATS [OPTION...]
extract() { split sbesv "extract-$1" --config "conf/$2" "${@:5}" "$3" "$4"; }
