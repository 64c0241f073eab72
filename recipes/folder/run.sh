#!/usr/bin/env bash
# Speaker verification on anyone's recordings, in the clear and on hashes.
home=$(dirname -- "$(realpath -- "$0")")
[[ -d $home/lib ]] || home+=/..
# shellcheck source=lib/recipe.sh
. "$home/lib/recipe.sh"

background='' eval='' trials='' channel='' key='' session=false telephone=false csw_paper=false
systems=gmm-llr,gmm-csw,svm-clear,svm-sbe num_gauss=512 ivector_dim=100 cohort_size=200

start_recipe "Usage: $0 --background DIR --eval DIR --exp PATH [OPTION...]

Train on one set of speakers, then enrol and test another. Each DIR holds SPEAKER/[SESSION/]file recordings,
or is a Kaldi data directory. Each eval speaker is enrolled on their first session and tested on the others.

  --background DIR    The speakers to train on (required)
  --eval DIR          The speakers to enrol and test (required)
  --trials FILE       Use this trial list, in Kaldi's or VoxCeleb's form
  --channel A|B       The side to take from two-channel recordings
  --systems gmm-llr,gmm-csw,svm-clear,svm-sbe,ivector-cosine,ivector-plda
                      Any of these, joined by commas; the first four unless given
  --session           Add a condition in which a test is a whole session
  --telephone         Add a condition in which each test has been through a random telephone channel
  --csw-paper         Add the CSW paper's front end and its tables 1 and 2
  --num-gauss N       Gaussians in the UBM
  --ivector-dim N     Values in an i-vector
  --cohort-size N     Background speakers in the T-norm cohort of --csw-paper
  --key FILE          Hash with this key, from an earlier run with the same background and settings" "$@"
for source in "$background" "$eval"; do
  [[ $PWD/ != "$source"/* ]] || die "--exp is inside $source, where it would be taken for a speaker; move it"
done
[[ $trials != "$PWD/trials" ]] || die "--trials is the file that the recipe writes; move it out of --exp"
check_key_option

# wanted NAME: whether --systems has this system, or one whose name starts so.
wanted() { [[ ,$systems == *,$1* ]]; }

# The vectors for the SVMs, from data/background, data/enrol and the test conditions' data directories:
# vectors/background.h5, vectors/enrol.h5 (grouped by $enrolment) and vectors/CONDITION.h5.
make_vectors() {
  enrolment=enrol.spk2utt
  background_supervectors mfcc/ubm.h5 mfcc/pieces.h5 vectors/transform.h5 vectors/background.h5
  supervectors mfcc/ubm.h5 mfcc/enrol.h5 vectors/transform.h5 vectors/enrol.h5
  for condition in "${conditions[@]}"; do
    use_condition "$condition"
    supervectors mfcc/ubm.h5 "mfcc/$audio.h5" vectors/transform.h5 "vectors/$condition.h5" \
      ${groups:+--spk2utt "$groups"}
  done
}

# score_svms SYSTEM FOLDER: train on a folder of vectors or hashes, and score each condition.
score_svms() {
  split sbesv train-svm --spk2utt "$enrolment" "$2/enrol.h5" "$2/background.h5" "$2/models.h5"
  for condition in "${conditions[@]}"; do
    use_condition "$condition"
    split sbesv score-svm "$2/models.h5" "$2/$condition.h5" "${at}trials" "${at}scores/$1.txt"
  done
}

stage 0 "the corpus and the trials"
prepare "$background" corpus/background ${channel:+--channel "$channel"}
prepare "$eval" corpus/eval ${channel:+--channel "$channel"}
step sbesv make-trials --background corpus/background ${trials:+--trials "$trials"} corpus/eval corpus/protocol
check_audio corpus/background corpus/background.unusable
check_audio corpus/eval corpus/eval.unusable
keep_usable corpus/background corpus/background.unusable data/background
apply_protocol corpus/protocol corpus/eval corpus/eval.unusable
conditions=(test) sets=(enrol test)
if $session; then
  conditions+=(session)
  usable_trials enrol.spk2utt session.spk2utt corpus/protocol/session.trials session/trials
fi

stage 1 "features"
if $telephone; then
  conditions+=(telephone) sets+=(telephone)
  spread sbesv augment-data --effects telephone --keep-ids data/test data/telephone
  step into cat trials telephone/trials
fi
for set in background "${sets[@]}"; do extract mfcc mfcc.conf "data/$set" "mfcc/$set.h5"; done
if wanted svm || wanted ivector; then
  heavy sbesv cut-data --seconds 5 data/background data/pieces
  extract mfcc mfcc.conf data/pieces mfcc/pieces.h5 --skip-bad # A piece may be all silence.
fi

stage 2 "the UBM"
train_ubm "$num_gauss" mfcc/background.h5 mfcc/ubm.h5

if wanted gmm; then
  stage 3 "GMM scores"
  enrol_gmms mfcc enrol.spk2utt enrol mfcc/models.h5
  for condition in "${conditions[@]}"; do
    use_condition "$condition"
    weightings=()
    if wanted gmm-llr; then weightings+=("none=${at}scores/gmm-llr.txt"); fi
    if wanted gmm-csw; then weightings+=("shared=${at}scores/gmm-csw.txt"); fi
    score_gmms mfcc mfcc/models.h5 "${at}trials" "${weightings[@]}"
  done
fi

if wanted svm; then
  stage 4 "vectors for the SVMs"
  make_vectors

  stage 5 "SVM scores"
  if wanted svm-clear; then score_svms svm-clear vectors; fi
  if wanted svm-sbe; then # One key for all, so the error rates are those of an impostor who has stolen it.
    main_key vectors/background.h5
    hash_vectors key vectors hashes background enrol "${conditions[@]}"
    score_svms svm-sbe hashes
  fi
fi

if wanted ivector; then
  stage 6 "i-vector scores"
  train_ivectors mfcc/ubm.h5 mfcc/pieces.h5
  ivectors mfcc/enrol.h5 enrol
  if wanted ivector-plda; then heavy sbesv train-plda ivectors/background.h5 ivectors/plda.h5; fi
  for condition in "${conditions[@]}"; do
    use_condition "$condition"
    ivectors "mfcc/$audio.h5" "$condition" ${groups:+--spk2utt "$groups"}
    sides=(ivectors/enrol.h5 "ivectors/$condition.h5" "${at}trials")
    if wanted ivector-cosine; then
      split sbesv score-cosine --spk2utt enrol.spk2utt "${sides[@]}" "${at}scores/ivector-cosine.txt"
    fi
    if wanted ivector-plda; then
      split sbesv score-plda --spk2utt enrol.spk2utt ivectors/plda.h5 "${sides[@]}" "${at}scores/ivector-plda.txt"
    fi
  done
fi

if $csw_paper; then
  stage 7 "the CSW paper's system"
  csw_front_end "$num_gauss" "${sets[@]}"
  train_ubm "$num_gauss" plp/background.h5 plp/ubm.h5
  csw_models
  for condition in "${conditions[@]}"; do
    use_condition "$condition"
    csw_scores plp-
  done
fi

stage 8 "results"
IFS=, read -ra shown <<<"$systems"
write_results "${shown[@]/#/--system=}"
