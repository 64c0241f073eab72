# shellcheck shell=bash disable=SC2154
# The last stage of every recipe.

layouts=()

# add_layout FILE COMMAND...: append to RESULTS.md the tables that a command prints (see `sbesv report --help`).
add_layout() {
  step into "${@:2}" "$1"
  layouts+=(--layout "$1")
}

# write_results [OPTION...]: report on the scores of this run. Any others are set aside in unused/.
write_results() {
  local at file read=()
  for at in "${condition_folders[@]}"; do
    for file in "$at"scores/*; do
      if [[ ${declared[$file]:-} ]]; then
        read+=(-i "$file")
      elif [[ -f $file ]]; then
        mkdir -p "unused/${at}scores"
        mv "$file" "unused/$file"
        say "  moved $file to unused/, as this run does not make it"
      fi
    done
    read+=(-i "${at}trials")
  done
  heavy "${read[@]}" -o results.json -o RESULTS.md -o det.png \
    sbesv report --title="$title" ${note:+--note="$note"} "$@" "${layouts[@]}" \
    --utt2spk data/enrol/utt2spk --utt2spk data/test/utt2spk .
  ! $active || cat RESULTS.md
}
