import json
from pathlib import Path

import numpy as np
import pytest
from samples import experiment, read_matrix, write_matrix
from sklearn.linear_model import LogisticRegression

from sbesv.scores.calibration import train_calibration
from sbesv.scores.metrics import Costs

TARGET = np.arange(20_000) < 4000
NOISE = np.random.default_rng(0).normal(size=(2, len(TARGET)))


@pytest.mark.parametrize("costs", [Costs(), Costs(1, 1, 0.5), Costs(1, 1, 0.001)])
def test_fusion_agrees_with_scikit_learn(costs):
    scores = (NOISE + [[2], [1]] * TARGET) * [[1], [5]] + 3
    weights = np.where(TARGET, costs.weights[0] / 4000, costs.weights[1] / 16_000)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(scores.T, TARGET, weights)
    model = train_calibration(scores, TARGET, costs)
    np.testing.assert_allclose(model(scores), peer.decision_function(scores.T) + costs.threshold, atol=0.002)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_gaussian_scores_get_their_true_ratio(scale):
    scores = NOISE[:1] + 2 * TARGET
    model = train_calibration(scale * (scores + 1000), TARGET, Costs())
    np.testing.assert_allclose(model(scale * (np.array([[0, 1, 2]]) + 1000)), [-2, 0, 2], atol=0.1)


def test_separable_and_repeated_systems_stay_finite():
    scores = np.tile(NOISE[0] + 50 * TARGET, (2, 1))
    model = train_calibration(scores, TARGET, Costs())
    assert np.array_equal(model(scores) >= model.threshold, TARGET)
    assert np.abs(model(scores)).max() < 30


def accepted(path):
    return np.array([line.split()[2] == "accept" for line in Path(path).read_text().splitlines()])


def test_train_on_one_list_and_decide_on_another(cli):
    _, _, dev_target, dev = experiment("dev", {"a": 2, "b": 2}, speakers=20, each=20)
    models, tests, target, scores = experiment("eval", {"a": 2, "b": 2}, speakers=15, each=30, seed=1)
    write_matrix("eval/scores/b.txt", models[::-1], tests, scores["b"][::-1])
    cli(
        "train-calibration",
        "--false-accept=0.05",
        "dev/scores/a.txt",
        "dev/scores/b.txt",
        "dev/trials",
        "c.h5",
    )
    cli("calibrate", "c.h5", "eval/scores/a.txt", "eval/scores/b.txt", "fused")
    model = train_calibration(np.array([dev["a"].ravel(), dev["b"].ravel()]), dev_target.ravel(), Costs())
    expected = model.weights[0] * scores["a"] + model.weights[1] * scores["b"] + model.offset
    np.testing.assert_allclose(read_matrix("fused", models, tests), expected, atol=1e-7)
    cli("decide", "--threshold-from=c.h5", "fused", "decisions")
    assert accepted("decisions")[~target.ravel()].mean() == pytest.approx(0.05, abs=0.012)
    for wrong in (["eval/scores/a.txt"], ["eval/scores/b.txt", "eval/scores/a.txt"]):
        assert "same systems in the same order" in cli.fails("calibrate", "c.h5", *wrong, "fused")


def test_decisions_at_a_given_threshold_are_those_that_eval_eer_counts(cli):
    _, _, target, scores = experiment(".", {"a": 2})
    found = json.loads(cli("eval-eer", "--json", "--false-accept=0.1", "scores/a.txt", "trials").out)
    cli("decide", "--threshold", found["false_accept_threshold"], "scores/a.txt", "decisions")
    assert accepted("decisions")[~target.ravel()].sum() == 15
    assert 100 * (~accepted("decisions"))[target.ravel()].mean() == pytest.approx(found["miss_rate"])
    cli("decide", "--threshold", scores["a"].max(), "scores/a.txt", "decisions")
    assert accepted("decisions").sum() == 1
    assert "either" in cli.fails("decide", "scores/a.txt", "decisions")


def test_constant_system_is_refused(cli):
    models, tests, target, _ = experiment(".", {})
    write_matrix("flat", models, tests, np.ones(target.shape))
    assert "flat: gives every trial the same score" in cli.fails(
        "train-calibration", "flat", "trials", "c.h5"
    )
