from pathlib import Path

import numpy as np
import pytest
from samples import read_matrix, write_matrix

from sbesv.io.archive import save

# An id's first letter is its speaker. Speakers a, b and c are in the trials and in the cohorts too.
MODELS, TESTS = ["a", "b", "x"], ["a1", "b1", "c1", "y1", "y2"]
COHORT_MODELS, COHORT_TESTS = list("abcdefghijk"), [f"{speaker}{n}" for speaker in "abcdefg" for n in (8, 9)]
SIDES = {
    "s": (MODELS, TESTS),
    "t": (COHORT_MODELS, TESTS),
    "z": (MODELS, COHORT_TESTS),
    "zt": (COHORT_MODELS, COHORT_TESTS),
}
FILES = ["--t-scores=t", "--z-scores=z", "--zt-scores=zt", "s", "out"]


def sex(name):
    return "mf"[ord(name[0]) % 2]


@pytest.fixture
def score(cli):
    models, tests = sorted({*MODELS, *COHORT_MODELS}), TESTS + COHORT_TESTS
    values = np.random.default_rng(0).normal(3, 2, size=(len(models), len(tests)))

    def score(model, test):
        return values[models.index(model), tests.index(test)]

    for name, (rows, columns) in SIDES.items():
        write_matrix(name, rows, columns, [[score(row, column) for column in columns] for row in rows])
    Path("utt2spk").write_text("".join(f"{name} {name[0]}\n" for name in tests))
    Path("spk2gender").write_text("".join(f"{name} {sex(name)}\n" for name in models))
    return score


@pytest.mark.parametrize("sexed", [False, True])
@pytest.mark.parametrize("method", ["t", "z", "zt", "s", "as"])
def test_methods_equal_naive_loops(cli, score, method, sexed):
    def standard(value, cohort):
        cohort = sorted(cohort)[-3:] if method == "as" else cohort
        return (value - np.mean(cohort)) / np.std(cohort)

    def members(names, model, test):
        return [
            one for one in names if one[0] not in (model, test[0]) and (not sexed or sex(one) == sex(model))
        ]

    def z_norm(model, test):
        return standard(score(model, test), [score(model, one) for one in members(COHORT_TESTS, model, test)])

    def t_norm(model, test, base=score):
        return standard(base(model, test), [base(one, test) for one in members(COHORT_MODELS, model, test)])

    naive = {"t": t_norm, "z": z_norm, "zt": lambda *pair: t_norm(*pair, z_norm)}.get(
        method, lambda *pair: (z_norm(*pair) + t_norm(*pair)) / 2
    )
    options = ["--spk2gender=spk2gender"] * sexed
    cli("normalise-scores", "--method", method, "--top=3", "--utt2spk=utt2spk", *options, *FILES)
    expected = [[naive(model, test) for test in TESTS] for model in MODELS]
    np.testing.assert_allclose(read_matrix("out", MODELS, TESTS), expected, rtol=1e-8)


@pytest.mark.usefixtures("score")
def test_faulty_cohorts_are_refused(cli):
    assert "needs --z-scores" in cli.fails("normalise-scores", "--method=s", "--t-scores=t", "s", "out")
    assert "as the test" in cli.fails("normalise-scores", "--method=t", "--t-scores=z", "s", "out")
    message = cli.fails("normalise-scores", "--method=z", "--spk2gender=spk2gender", *FILES)
    assert "no entry for 14 ids" in message
    Path("t").write_text("".join(Path("t").read_text().splitlines(keepends=True)[:-1]))
    assert "scores of y2 against 1 cohort member (k)" in cli.fails("normalise-scores", "--method=t", *FILES)
    write_matrix("t", COHORT_MODELS, TESTS, np.full((11, 5), 0.1))
    assert "fewer than two different" in cli.fails("normalise-scores", "--method=t", *FILES)
    assert not Path("out").exists()


@pytest.mark.usefixtures("score")
def test_cohort_trials_are_those_that_normalisation_needs(cli):
    write_matrix("trials", MODELS, TESTS, np.full((3, 5), "target"))
    save(Path("models.h5"), "svm", {}, {}, ids=COHORT_MODELS)
    Path("tests").write_text("\n".join(f"{name} ignored" for name in COHORT_TESTS))
    cli("make-cohort-trials", "--cohort-models=models.h5", "--cohort-tests=tests", "trials", "cohort")
    for name in ("t", "z", "zt"):
        expected = [line.rpartition(" ")[0] for line in Path(name).read_text().splitlines()]
        assert Path(f"cohort/{name}.trials").read_text().splitlines() == expected
    assert "input and an output" in cli.fails(
        "make-cohort-trials", "--cohort-tests=tests", "cohort/z.trials", "cohort"
    )
