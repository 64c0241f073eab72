"""Files that earlier releases wrote must keep opening, and keep their meaning."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import rows_of

from sbesv.io.scores import read_scores

pytestmark = pytest.mark.usefixtures("stored")


def test_every_kind_opens(cli):
    paths = sorted(Path().glob("*.h5"))
    kinds = [json.loads(cli("info", "--json", path).out)["kind"] for path in paths]
    assert kinds == [path.stem.removeprefix("paper-") for path in paths]
    assert len(set(kinds)) == 20


def test_an_old_key_still_verifies_against_its_template(cli):
    cli("probe", "bundle.h5", "key", "attempt.wav", "new.h5")
    old, new = (
        json.loads(cli("verify", "--json", "--far=0.1", "template.h5", one).out)
        for one in ("probe.h5", "new.h5")
    )
    assert new["score"] == pytest.approx(old["score"], abs=0.2)


@pytest.mark.parametrize("prefix", ["", "paper-"])
def test_old_keys_give_the_same_hashes(cli, prefix):
    cli("hash", f"{prefix}key", "vectors.h5", "new.h5")
    differing = np.bitwise_count(rows_of("new.h5") ^ rows_of(f"{prefix}hashes.h5")).sum()
    assert differing <= 2  # Another processor may round a value across a step of the quantiser.


def test_old_models_give_the_same_vectors(cli):
    cli("adapt", "ubm.h5", "features.h5", "new.h5")
    assert rows_of("new.h5") == pytest.approx(rows_of("adapted.h5")[:2], abs=1e-4)
    cli("transform-vectors", "transform.h5", "adapted.h5", "new.h5")
    assert rows_of("new.h5") == pytest.approx(rows_of("vectors.h5"), abs=1e-5)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("score-svm templates.h5 hashes.h5", "scores.h5"),
        ("score-svm linear-svm.h5 vectors.h5", "linear-svm.txt"),
        ("score-svm svm.h5 paper-hashes.h5", "svm.txt"),
        ("score-plda --spk2utt enrol.spk2utt plda.h5 vectors.h5 vectors.h5", "plda.txt"),
    ],
)
def test_old_models_give_the_same_scores(cli, words, expected):
    cli(*words.split(), "trials", "new.txt")
    assert read_scores(Path("new.txt"))[1] == pytest.approx(read_scores(Path(expected))[1], abs=1e-3)


@pytest.mark.parametrize(
    "words",
    [
        "map-feats feature-map.h5 features.h5",
        "apply-hlda hlda.h5 features.h5",
        "extract-ivectors ivector-extractor.h5 features.h5",
        "update-ubm ubm.h5 ubm-stats.h5",
        "sum-stats ivector-stats.h5",
        "calibrate calibration.h5 scores.h5",
    ],
)
def test_the_other_kinds_can_be_used(cli, words):
    cli(*words.split(), "new.h5")
    with h5py.File("new.h5") as file:
        numbers = [dataset[()] for dataset in file.values() if dataset.dtype.kind == "f"]
    assert numbers and all(np.isfinite(values).all() for values in numbers)


def test_supervectors_of_two_relevance_factors_are_not_mixed(cli):
    cli("adapt", "--relevance=4", "ubm.h5", "features.h5", "new.h5")
    message = cli.fails("train-svm", "--spk2utt=enrol.spk2utt", "adapted.h5", "new.h5", "models.h5")
    assert "adapted.h5 and new.h5 were not made with the same relevance factor (16.0 and 4.0)" in message
