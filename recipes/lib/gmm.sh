# shellcheck shell=bash disable=SC2154
# The GMM-UBM systems. A system's folder holds its features, as NAME.h5 for data/NAME, and its ubm.h5.

# train_ubm GAUSSIANS FEATS UBM
train_ubm() { in_rounds sbesv train-ubm --num-gauss "$1" --num-iters "$num_iters" "$2" "$3"; }

# enrol_gmms FOLDER SPK2UTT NAME MODELS
enrol_gmms() { split sbesv adapt --relevance 16 --spk2utt "$2" "$1/ubm.h5" "$1/$3.h5" "$4"; }

# score_gmms FOLDER MODELS TRIALS WEIGHTING=SCORES...: the current condition's tests, weighted in several ways.
score_gmms() {
  local pair written=(-o "${4#*=}") also=()
  for pair in "${@:5}"; do written+=(-o "${pair#*=}") also+=(--also "${pair%%=*}" "${pair#*=}"); done
  split "${written[@]}" sbesv score-csw --weighting "${4%%=*}" "${also[@]}" ${groups:+--test-spk2utt "$groups"} \
    "$1/ubm.h5" "$2" "$1/$audio.h5" "$3" "${4#*=}"
}

# csw_front_end GAUSSIANS NAME...: the CSW paper's PLP, feature mapping, HEQ and HLDA, into plp/NAME.h5.
csw_front_end() {
  local classes=$(($1 < 256 ? $1 : 256)) set
  for set in background "${@:2}"; do extract plp plp-paper.conf "data/$set" "plp/raw/$set.h5"; done
  train_ubm "$classes" plp/raw/background.h5 plp/root.h5
  heavy sbesv train-feature-map plp/root.h5 plp/raw/background.h5 plp/map.h5
  chain _equalise plp/map.h5 plp/raw/background.h5 plp/equalised/background.h5
  train_ubm "$classes" plp/equalised/background.h5 plp/classes.h5
  heavy sbesv train-hlda plp/classes.h5 plp/equalised/background.h5 plp/hlda.h5
  split sbesv apply-hlda plp/hlda.h5 plp/equalised/background.h5 plp/background.h5
  for set in "${@:2}"; do chain _project plp/map.h5 plp/hlda.h5 "plp/raw/$set.h5" "plp/$set.h5"; done
}

_equalise() {
  split sbesv map-feats "$1" "$2" "${3%.h5}.mapped.h5"
  split sbesv normalise-feats --method heq "${3%.h5}.mapped.h5" "$3"
  rm "${3%.h5}.mapped.h5"
}

_project() {
  chain _equalise "$1" "$3" "${4%.h5}.equalised.h5"
  split sbesv apply-hlda "$2" "${4%.h5}.equalised.h5" "$4"
  rm "${4%.h5}.equalised.h5"
}

# csw_models: the speakers' GMMs in plp/, and a T-norm cohort of the background speakers with most utterances.
# shellcheck disable=SC2016
csw_models() {
  step into bash -c 'awk "{ print NF, \$0 }" "$1" | sort -s -k 1,1nr | head -n "$0" | cut -d " " -f 2-' \
    "$cohort_size" data/background/spk2utt plp/cohort.spk2utt
  enrol_gmms plp enrol.spk2utt enrol plp/models.h5
  enrol_gmms plp plp/cohort.spk2utt background plp/cohort.h5
}

# csw_scores PREFIX [OPTION...]: the current condition's rows of the CSW paper's tables, and their layout.
# The options are for normalise-scores. The cohort is of the model's sex where both are known.
csw_scores() {
  local row raw=() cohort=() sexes=() folder=plp/${at}tnorm
  local rows=(none=llr shared=csw paper:0=csw-eta0 paper:0.2=csw-eta0.2 paper:0.5=csw-eta0.5)
  for row in "${rows[@]}"; do
    raw+=("${row%=*}=${at}scores/$1${row#*=}.txt") cohort+=("${row%=*}=$folder/${row#*=}.h5")
  done
  if [[ -f data/background/spk2gender && -f data/enrol/spk2gender ]]; then
    sexes=(--spk2gender data/background/spk2gender --spk2gender data/enrol/spk2gender)
  fi
  score_gmms plp plp/models.h5 "${at}trials" "${raw[@]}"
  step sbesv make-cohort-trials --cohort-models plp/cohort.h5 "${at}trials" "$folder/lists"
  score_gmms plp plp/cohort.h5 "$folder/lists/t.trials" "${cohort[@]}"
  for row in "${rows[@]#*=}"; do
    step sbesv normalise-scores --method t --t-scores "$folder/$row.h5" "${sexes[@]}" \
      --utt2spk data/enrol/utt2spk "${@:2}" "${at}scores/$1$row.txt" "${at}scores/$1$row-tnorm.txt"
  done
  add_layout "plp/${at}tables.md" sed "s|@|$at$1|g; s|CONDITION|${at:+ (${at%/})}|" "$home/lib/csw-tables.md"
}
