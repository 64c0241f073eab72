# shellcheck shell=bash disable=SC2154
# The SVM systems. A folder of vectors or hashes holds background.h5, enrol.h5 and one archive a test condition.

# supervectors UBM FEATS TRANSFORM VECTORS [OPTION...]: centred and of length 1. The options are for adapt.
supervectors() { chain -o "$4" _supervectors "$@"; }

_supervectors() {
  split sbesv adapt --relevance 4 "${@:5}" "$1" "$2" "${4%.h5}.raw.h5"
  split sbesv transform-vectors "$3" "${4%.h5}.raw.h5" "$4"
  rm "${4%.h5}.raw.h5"
}

# background_supervectors UBM FEATS TRANSFORM VECTORS: the same, after training the transform on them.
background_supervectors() { chain -o "$4" -o "$3" _background_supervectors "$@"; }

_background_supervectors() {
  split sbesv adapt --relevance 4 "$1" "$2" "${4%.h5}.raw.h5"
  heavy sbesv train-transform "${4%.h5}.raw.h5" "$3"
  split sbesv transform-vectors "$3" "${4%.h5}.raw.h5" "$4"
  rm "${4%.h5}.raw.h5"
}

# make_key OPTION... BACKGROUND KEY: a key that is there stays if keygen would give one of the same settings.
make_key() { step _make_key "$@"; }

_make_key() {
  local key=${!#}
  rm -f "$key.new"
  sbesv keygen "${@:1:$#-1}" "$key.new" 2>&1 | sed 's/\.new maps/ maps/' || return
  if [[ -f $key && $(_key_settings "$key") == "$(_key_settings "$key.new")" ]]; then
    echo "kept the existing $key, which fits" && rm "$key.new"
  else
    _install_key "$key"
  fi
}

_key_settings() { sbesv info --json "$1" | grep -v '"key":'; }

# The old key may still be needed for templates made with it, so it becomes KEY.~1~, KEY.~2~ and so on.
_install_key() {
  [[ ! -e $1 ]] || echo "the old $1 does not fit these settings, and is kept as $1.~N~"
  mv --backup=numbered "$1.new" "$1"
}

_copy_key() { cmp -s "$1" "$2" || { install -m 600 "$1" "$2.new" && _install_key "$2"; }; }

check_key_option() {
  [[ ! $key || $(sbesv info "$key") == 'kind: key'* ]] || die "--key: '$key' is not a key from sbesv keygen"
}

# main_key BACKGROUND: the file `key`, from --key or new.
main_key() {
  if [[ $key ]]; then step _copy_key "$key" key; else make_key --config conf/key.conf "$1" key; fi
}

# hash_vectors KEY VECTORS_FOLDER HASHES_FOLDER NAME...
hash_vectors() {
  local set
  for set in "${@:4}"; do split sbesv hash "$1" "$2/$set.h5" "$3/$set.h5"; done
}
