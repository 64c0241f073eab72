"""Error rates of enrol, probe and verify, by the amount of enrolment speech, when impostors have the key.

python -m benchmarks.deployment BUNDLE ENROL_DATA TEST_DATA
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from sbesv.deploy import decision
from sbesv.deploy.bundle import Bundle, Speech
from sbesv.deploy.enrolment import make_template
from sbesv.deploy.probe import make_probe
from sbesv.io.archive import Archive
from sbesv.io.bundles import read_bundle, read_impostors, read_speech
from sbesv.io.datadir import read_data_dir
from sbesv.io.tables import grouped
from sbesv.sbe.key import public_secret
from sbesv.scores.metrics import eer

AMOUNTS = (8, 20, np.inf)  # Recordings are added until they hold this many seconds of speech.
RATES = (0.01, 0.001)


def _heard(bundle: Bundle, data: str) -> list[tuple[str, Speech]]:
    utterances = read_data_dir(Path(data)).utterances
    return [(one.speaker, *read_speech(bundle, [Path(one.recording.source)], None, 0)) for one in utterances]


def main(path: str, enrol: str, test: str) -> None:
    archive = Archive(Path(path))
    bundle, impostors = read_bundle(archive), list(read_impostors(archive))
    key = replace(bundle.new_key(), secret=public_secret("deployment"))
    users, tests = grouped(_heard(bundle, enrol)), _heard(bundle, test)
    probes = [make_probe(key, speech) for _, speech in tests]
    print(
        "| Median speech | Refused | EER % |", *(f"At {rate:g}: false accepts, misses % |" for rate in RATES)
    )
    for amount in AMOUNTS:
        takes = {
            user: own[: 1 + np.searchsorted(np.cumsum([one.seconds for one in own]), amount)]
            for user, own in users.items()
        }
        takes = {user: own for user, own in takes.items() if bundle.misfit(own) <= bundle.misfit_limit}
        templates = (make_template(key, own, impostors) for own in takes.values())
        scores = np.array([[decision.score(template, probe) for probe in probes] for template in templates])
        target = np.array(list(takes))[:, None] == [speaker for speaker, _ in tests]
        seconds = np.median([sum(one.seconds for one in own) for own in takes.values()])
        accepted = (scores > decision.threshold(bundle.thresholds, rate) for rate in RATES)
        equal_rate = 100 * eer(scores[target], scores[~target])
        print(
            f"| {seconds:.0f} s | {len(users) - len(takes)} | {equal_rate:.2f} |",
            *(f"{100 * one[~target].mean():.2f}, {100 - 100 * one[target].mean():.1f} |" for one in accepted),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
