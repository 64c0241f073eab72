"""Small trial lists and score files for the tests."""

from pathlib import Path

import numpy as np


def write_matrix(path, models, tests, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cells = np.ndenumerate(np.asarray(values))
    Path(path).write_text("".join(f"{models[i]} {tests[j]} {value}\n" for (i, j), value in cells))


def read_matrix(path, models, tests):
    values = {
        (model, test): value for model, test, value in map(str.split, Path(path).read_text().splitlines())
    }
    return np.array([[float(values[model, test]) for test in tests] for model in models])


def experiment(folder, gaps, speakers=6, each=5, seed=0):
    """Write trials and scores/SYSTEM.txt, with targets `gaps[SYSTEM]` above the non-targets."""
    models = [f"s{speaker}" for speaker in range(speakers)]
    tests = [f"s{speaker}-{number}" for speaker in range(speakers) for number in range(each)]
    target = np.eye(speakers, dtype=bool).repeat(each, axis=1)
    write_matrix(f"{folder}/trials", models, tests, np.where(target, "target", "nontarget"))
    random = np.random.default_rng(seed)
    scores = {name: (random.normal(size=target.shape) + gap * target).round(6) for name, gap in gaps.items()}
    for name, values in scores.items():
        write_matrix(f"{folder}/scores/{name}.txt", models, tests, values)
    return models, tests, target, scores
