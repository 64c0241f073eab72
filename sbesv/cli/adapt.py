"""Adapting the UBM to utterances or speakers."""

from pathlib import Path

import click

from sbesv.cli.base import INPUT, OUTPUT, POSITIVE, command, job_option, log, progress
from sbesv.parallel import Job

_WRITE_BYTES = 1 << 22


@command("adapt", "--spk2utt enrol.spk2utt ubm.h5 eval.h5 models.h5")
@click.option(
    "--relevance", type=POSITIVE, default=16.0, help="Frames that move a mean half way to their own."
)
@click.option(
    "--spk2utt", type=INPUT, help="Make one item from each line's utterances, and not from each one."
)
@job_option
@click.argument("ubm", type=INPUT)
@click.argument("feats", type=INPUT)
@click.argument("adapted", type=OUTPUT)
def adapt(relevance: float, spk2utt: Path | None, job: Job, ubm: Path, feats: Path, adapted: Path) -> None:
    """Adapt the UBM's means to each utterance or speaker by MAP.

    Each result serves both as a speaker model for score-csw and as a supervector.
    """
    import numpy as np

    from sbesv.gmm.adapt import supervector
    from sbesv.io.archive import RELEVANCE, Archive, create
    from sbesv.io.gmms import Group, group_stats, read_groups, read_ubm_for

    model, source = Archive(ubm, "ubm"), Archive(feats, "features")
    gmm = read_ubm_for(model, source)
    groups = read_groups(source, spk2utt)
    groups = groups[job.share(len(groups))]
    rows = np.empty((1 + _WRITE_BYTES // (4 * gmm.means.size), gmm.means.size), np.float32)
    waiting: list[Group] = []
    frames, likelihood = 0, 0.0
    stamps = model.fingerprints | {RELEVANCE: str(relevance)}
    with create(adapted, "adapted", {"relevance": relevance, "num_gauss": gmm.size}, stamps) as writer:

        def flush() -> None:
            writer.append([one.id for one in waiting], [one.speaker for one in waiting], rows[: len(waiting)])
            waiting.clear()

        for group, stats in zip(progress(groups), group_stats(gmm, source, groups), strict=True):
            rows[len(waiting)] = supervector(gmm, stats, relevance)
            waiting.append(group)
            frames, likelihood = frames + stats.frames, likelihood + stats.log_likelihood
            if len(waiting) == len(rows):
                flush()
        flush()
    log.info(
        "adapted %d items on %d frames, UBM log-likelihood %.4f a frame",
        len(groups),
        frames,
        likelihood / max(frames, 1),
    )
