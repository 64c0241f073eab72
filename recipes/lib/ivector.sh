# shellcheck shell=bash disable=SC2154
# I-vectors, centred, whitened within speakers and of length 1, in ivectors/.

# train_ivectors UBM FEATS: the extractor, the transform and ivectors/background.h5.
train_ivectors() {
  in_rounds sbesv train-ivector --ivector-dim "$ivector_dim" --num-iters 5 "$1" "$2" ivectors/extractor.h5
  split sbesv extract-ivectors ivectors/extractor.h5 "$2" ivectors/background.raw.h5
  heavy sbesv train-transform --wccn --smoothing 0.5 ivectors/background.raw.h5 ivectors/transform.h5
  split sbesv transform-vectors ivectors/transform.h5 ivectors/background.raw.h5 ivectors/background.h5
}

# ivectors FEATS NAME [OPTION...]: ivectors/NAME.h5. The options are for extract-ivectors.
ivectors() {
  split sbesv extract-ivectors "${@:3}" ivectors/extractor.h5 "$1" "ivectors/$2.raw.h5"
  split sbesv transform-vectors ivectors/transform.h5 "ivectors/$2.raw.h5" "ivectors/$2.h5"
}
