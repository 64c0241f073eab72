# shellcheck shell=bash
# Options, declared by the help text that describes them.

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: error: $*"
  exit 2
}

# read_options HELP "$@"
# Each line "  --some-name KIND  text" of HELP sets $some_name, whose value beforehand is the default.
# KIND is DIR or FILE (must exist; made absolute; with ... it may be repeated, giving an array), N (a count),
# STAGE, choices such as A|B, a list of choices such as a,b,c, or any other word for free text.
# An option without a KIND is true or false. One whose text ends in "(required)" must be given.
read_options() {
  local help=$1 line flag value required=()
  local -A kinds=()
  shift
  while IFS= read -r line; do
    [[ $line =~ ^\ \ (--[a-z-]+)\ ?([^ ]*) ]] || continue
    kinds[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]:-true|false}
    [[ $line != *'(required)' ]] || required+=("${BASH_REMATCH[1]}")
  done <<<"$help"

  if [[ $# == 0 || " $* " == *' --help '* || $1 == -h ]]; then
    _show_help "$help"
    exit $(($# ? 0 : 2))
  fi
  while (($#)); do
    flag=${1%%=*} flag=${flag//_/-}
    [[ $flag && ${kinds[$flag]:-} ]] || die "'$1' is not an option; see $0 --help"
    if [[ $1 == *=* ]]; then
      value=${1#*=}
    elif [[ ${kinds[$flag]} == 'true|false' && ${2:-} != true && ${2:-} != false ]]; then
      value=true
    else
      [[ ${2+given} && $2 != --* ]] || die "$flag needs a value (${kinds[$flag]})"
      shift
      value=$1
    fi
    shift
    _set_option "$flag" "${kinds[$flag]}" "$value"
  done
  for flag in "${required[@]}"; do
    _name_variable "$flag"
    [[ ${!REPLY:-} ]] || die "$flag is required; see $0 --help"
  done
}

_name_variable() { REPLY=${1#--} REPLY=${REPLY//-/_}; }

_show_help() {
  local line default
  while IFS= read -r line; do
    default=
    if [[ $line =~ ^\ \ (--[a-z-]+) ]]; then
      _name_variable "${BASH_REMATCH[1]}"
      default=${!REPLY:-} default=${default#false}
    fi
    printf '%s\n' "$line${default:+ [$default]}"
  done <<<"$1"
}

_set_option() {
  local flag=$1 kind=$2 value=$3 item items
  case $kind in
  DIR*) [[ -d $value ]] || die "$flag: '$value' is not a folder" ;;&
  FILE*) [[ -f $value ]] || die "$flag: '$value' is not a file" ;;&
  DIR* | FILE*) value=$(realpath -- "$value") ;;
  N) [[ $value =~ ^[1-9][0-9]{0,5}$ ]] || die "$flag: '$value' is not a whole number from 1 up" ;;
  STAGE) [[ $value =~ ^(0|-?[1-9][0-9]{0,5})$ ]] || die "$flag: '$value' is not a stage's number" ;;
  *'|'*) [[ $value != *'|'* && "|$kind|" == *"|$value|"* ]] || die "$flag: '$value' is not one of $kind" ;;
  *,*)
    IFS=, read -ra items <<<"${value:-,}"
    for item in "${items[@]}"; do
      [[ ,$kind, == *",$item,"* ]] || die "$flag: '$item' is not one of $kind"
    done
    ;;
  esac
  _name_variable "$flag"
  local -n target=$REPLY
  if [[ $kind == *... ]]; then target+=("$value"); else printf -v target %s "$value"; fi
}
