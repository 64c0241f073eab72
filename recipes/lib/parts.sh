# shellcheck shell=bash disable=SC2154
# The default vectors: the supervectors of one small UBM for each front end in conf/parts/, joined and whitened.

# background_pieces MOST: data/pieces, the background in test-length pieces, and data/copies, their augmented copies.
# shellcheck disable=SC2016
background_pieces() {
  heavy sbesv cut-data --seconds 5 data/background data/cut
  check_audio data/cut data/cut.unusable true # A piece may be all silence.
  step into awk -v most="$1" 'FILENAME == ARGV[1] { bad[$1]; next } !($1 in bad) { ids[n++] = $1 }
    END { for (i = 0; i < n && i < most; i++) print ids[int(i * (n > most ? n / most : 1))] }' \
    data/cut.unusable data/cut/utt2spk data/pieces.list
  step sbesv subset-data --utt-list data/pieces.list data/cut data/pieces
  spread sbesv augment-data --config conf/rate.conf data/pieces data/copies
}

# train_parts GAUSSIANS: each part's UBM, the whitening, and vectors/background.h5.
train_parts() {
  local conf part pieces
  parts=() part_files=(-i conf/rate.conf)
  for conf in conf/parts/*.conf; do
    part=${conf#conf/} part=${part%.conf}
    parts+=("$part") part_files+=(-i "$conf" -i "$part/ubm.h5")
    extract mfcc "$part.conf" data/pieces "$part/pieces.h5" --config conf/rate.conf --skip-bad
    train_ubm "$1" "$part/pieces.h5" "$part/ubm.h5"
  done
  pieces=$(wc -l <data/pieces.list) # A few vectors cannot tell many directions from chance.
  chain "${part_files[@]}" -o vectors/background.h5 -o vectors/training.h5 -o vectors/transform.h5 \
    _train_whitening data/pieces data/copies $((pieces < 1600 ? pieces / 8 : 200))
}

_train_whitening() {
  _joined_supervectors "$1" vectors/pieces.h5 true
  _joined_supervectors "$2" vectors/copies.h5 true
  heavy sbesv merge vectors/pieces.h5 vectors/copies.h5 vectors/training.h5
  heavy sbesv train-transform --whiten-rank "$3" vectors/training.h5 vectors/transform.h5
  split sbesv transform-vectors vectors/transform.h5 vectors/pieces.h5 vectors/background.h5
  rm vectors/pieces.h5 vectors/copies.h5
}

# _joined_supervectors DATA JOINED SKIP_BAD [SPK2UTT]
_joined_supervectors() {
  local part stem stems=()
  for part in "${parts[@]}"; do
    stem=${2%.h5}.${part#parts/} && stems+=("$stem")
    extract mfcc "$part.conf" "$1" "$stem.feats.h5" --config conf/rate.conf --skip-bad="$3"
    split sbesv adapt --relevance 2 ${4:+--spk2utt "$4"} "$part/ubm.h5" "$stem.feats.h5" "$stem.h5"
  done
  if ((${#stems[@]} == 1)); then
    heavy sbesv merge "$stem.h5" "$2"
  else
    split sbesv join-vectors --skip-missing="$3" "${stems[@]/%/.h5}" "$2"
  fi
  rm "${stems[@]/%/.h5}" "${stems[@]/%/.feats.h5}"
}

# part_vectors DATA VECTORS [SPK2UTT]: one vector an utterance, or a line of SPK2UTT.
part_vectors() { chain "${part_files[@]}" -i vectors/transform.h5 -o "$2" _part_vectors "$@"; }

_part_vectors() {
  _joined_supervectors "$1" "${2%.h5}.joined.h5" false "${3:-}"
  split sbesv transform-vectors vectors/transform.h5 "${2%.h5}.joined.h5" "$2"
  rm "${2%.h5}.joined.h5"
}

# make_bundle: bundle.h5, for `sbesv enrol` and `sbesv probe`.
make_bundle() {
  local part files=()
  for part in "${parts[@]}"; do files+=(--feats "$part/pieces.h5" --ubm "$part/ubm.h5"); done
  heavy sbesv make-bundle "${files[@]}" --transform vectors/transform.h5 \
    vectors/training.h5 bundle.h5
}
