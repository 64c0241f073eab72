"""Commands for particular corpora."""

import re
from pathlib import Path

import click

from sbesv.cli.base import INPUT, INPUT_DIR, OUTPUT, OUTPUT_DIR, Real, command, log
from sbesv.errors import UserError

_KEY_COLUMNS = "segment=1,speaker=5,side=7,model=10,label=16"


@command("make-synthetic", "--eval-speakers 20 corpus")
@click.option(
    "--background-speakers", type=click.IntRange(1, 100_000), default=60, help="Voices to train on."
)
@click.option("--eval-speakers", type=click.IntRange(2, 100_000), default=20, help="Voices to evaluate on.")
@click.option("--sessions", type=click.IntRange(1, 99), default=3, help="Sessions of each voice.")
@click.option("--utterances", type=click.IntRange(1, 99), default=4, help="Files in each session.")
@click.option("--seconds", type=Real(0.5, 600), default=3.0, help="Mean length of a file.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same files.")
@click.argument("out_dir", type=OUTPUT_DIR)
def make_synthetic(
    background_speakers: int,
    eval_speakers: int,
    sessions: int,
    utterances: int,
    seconds: float,
    seed: int,
    out_dir: Path,
) -> None:
    """Make a corpus of synthetic voices, as OUT_DIR/background and OUT_DIR/eval.

    It is for trying the commands, and says nothing about accuracy on real speech.
    """
    from sbesv.corpora.synthetic import write_corpus

    speakers = {"background": background_speakers, "eval": eval_speakers}
    files = write_corpus(out_dir, speakers, sessions, utterances, seconds, seed)
    log.info(
        "wrote %d files of %d voices, about %.0f minutes", files, sum(speakers.values()), files * seconds / 60
    )


@command("prepare-yoho", "/corpora/LDC94S16 data/yoho")
@click.argument("corpus", type=INPUT_DIR)
@click.argument("out_dir", type=OUTPUT_DIR)
def prepare_yoho(corpus: Path, out_dir: Path) -> None:
    """Make data directories and trials from YOHO, as shipped or converted.

    OUT_DIR/paper enrols every speaker, and its background is that same enrolment audio. OUT_DIR/disjoint
    enrols half of the speakers, and its background is the other half's enrolment audio. Each holds the data
    directories background, enrol, test and eval (enrol and test together), and the files of make-trials:
    enrol.spk2utt, trials, session.spk2utt and session.trials.
    """
    from sbesv.corpora.protocol import write_parts, write_protocol
    from sbesv.corpora.yoho import SHIPPED, read_yoho
    from sbesv.io.datadir import DataDir, write_data_dir

    yoho = read_yoho(corpus)
    counts = (len(yoho.speakers), len(yoho.enroll), len(yoho.verify))
    if counts != SHIPPED:
        log.warning("the whole corpus has %d speakers, %d enrolment and %d verification files", *SHIPPED)
    for name, (known, enrolled) in {
        "paper": (yoho.speakers, yoho.speakers),
        "disjoint": yoho.halves(),
    }.items():
        protocol = yoho.protocol(enrolled)
        background = DataDir([one for one in yoho.enroll if one.speaker in known], yoho.genders)
        write_data_dir(out_dir / name / "background", background)
        write_parts(out_dir / name, protocol, yoho.genders)
        write_protocol(out_dir / name, protocol)
        log.info(
            "%s: %d models by %d tests; background of %s",
            name,
            len(enrolled),
            len(protocol.tests),
            background,
        )
    log.info("found %d speakers, %d enrolment and %d verification files", *counts)


def _parse_columns(ctx: click.Context, param: click.Parameter, text: str) -> dict[str, int]:
    matches = [
        re.fullmatch(r"(segment|side|model|label|speaker)=([1-9]\d*)", part) for part in text.split(",")
    ]
    columns = {match[1]: int(match[2]) for match in matches if match}
    enough = columns.keys() >= {"model", "label"} or ("speaker" in columns and "label" not in columns)
    if len(columns) < len(matches) or not (enough and columns.keys() >= {"segment", "side"}):
        raise click.BadParameter(
            f"give segment and side, with model and label or with speaker: {_KEY_COLUMNS}"
        )
    return columns


_task_option = click.option("--task", default="1conv4w-1conv4w", help="The training and test conditions.")


@command(
    "prepare-sre06", "--key keys/sre06_test_seg_key_v11a.txt LDC2011S09 LDC2011S10 LDC2012S01 data/sre06"
)
@_task_option
@click.option(
    "--gender",
    type=click.Choice(["m", "f", "all"], case_sensitive=False),
    default="m",
    help="Whose trials to take.",
)
@click.option("--trn", type=INPUT, multiple=True, help="Training list, in place of each 1conv4w.trn.")
@click.option("--ndx", type=INPUT, help="Trial index, in place of TASK.ndx.")
@click.option("--key", type=INPUT, help="Answer key of the test segments, in place of *test_seg_key*.")
@click.option(
    "--key-columns",
    default=_KEY_COLUMNS,
    callback=_parse_columns,
    help="Where the key has what, from 1. Without label, a target is a trial whose speakers are the same.",
)
@click.option("--model-key", type=INPUT, help="Each model's speaker, in place of *model_key*.")
@click.option("--withdrawn-models", type=INPUT, multiple=True, help="In place of each model-errors*.")
@click.option("--withdrawn-segments", type=INPUT, multiple=True, help="In place of each testseg-errors*.")
@click.option("--skip-missing", is_flag=True, help="Drop, and count, the trials whose audio is absent.")
@click.argument("roots", type=INPUT_DIR, nargs=-1, required=True)
@click.argument("out_dir", type=OUTPUT_DIR)
def prepare_sre06(
    task: str,
    gender: str,
    trn: tuple[Path, ...],
    ndx: Path | None,
    key: Path | None,
    key_columns: dict[str, int],
    model_key: Path | None,
    withdrawn_models: tuple[Path, ...],
    withdrawn_segments: tuple[Path, ...],
    skip_missing: bool,
    roots: tuple[Path, ...],
    out_dir: Path,
) -> None:
    """Make data directories and trials from NIST SRE 2006.

    Audio, lists and keys are found by name anywhere below the ROOTS. OUT_DIR gets the data directories
    enrol, test and eval (both together), the files of make-trials, model2spk and model2gender. The counts of
    usable, withdrawn, bad and unkeyed trials go to standard output.
    """
    from sbesv.corpora import nist, sre06
    from sbesv.corpora.protocol import write_parts, write_protocol
    from sbesv.io.tables import write_tables

    releases = sre06.Releases(roots)
    lists = f"{task.partition('-')[0]}.trn"
    if not (training := nist.read_training(trn or releases.find(lists))):
        raise releases.missing(lists, "--trn")
    if not (ndx := ndx or releases.find_one(f"{task}.ndx", "--ndx")):
        raise releases.missing(f"{task}.ndx", "--ndx")
    if not (key := key or releases.find_one("*test_seg_key*", "--key")):
        raise releases.missing("*test_seg_key*", "--key")
    if not (model_key := model_key or releases.find_one("*model_key*", "--model-key")):
        if "label" not in key_columns:
            raise releases.missing("*model_key*", "--model-key")
        log.warning("found no model key, so each model counts as a speaker, though some are the same person")
    trials = [trial for trial in nist.read_index(ndx) if gender in (trial.gender, "all")]
    labels, speakers = nist.read_segment_key(
        key, key_columns, {(one.model.lower(), one.side) for one in trials}
    )
    answers = sre06.Answers(
        labels if "label" in key_columns else None,
        nist.read_model_key(model_key) if model_key else {},
        speakers,
        nist.read_withdrawn_models(withdrawn_models or releases.find("model-errors*")),
        nist.read_withdrawn_segments(withdrawn_segments or releases.find("testseg-errors*")),
    )
    verdicts = sre06.label_trials(trials, training, answers, releases, skip_missing)
    usable = {trial: label for trial, label in verdicts.items() if label not in sre06.DROPPED}
    if len(set(usable.values())) < 2:
        raise UserError(
            f"{ndx} and {key} give {sre06.summary(verdicts)}; check --gender, --key and --key-columns"
        )
    protocol, lines, genders = sre06.assemble(usable, training, answers, releases)
    write_parts(out_dir, protocol, genders)
    owners = sorted((model, own[0].speaker) for model, own in protocol.models.items())
    model2gender = (f"{model} {genders[speaker]}" for model, speaker in owners)
    write_tables(out_dir, {"model2spk": map(" ".join, owners), "model2gender": model2gender})
    write_protocol(out_dir, protocol, lines)
    click.echo(sre06.summary(verdicts))
    log.info(
        "%d models of %d speakers, and %d tests",
        len(owners),
        len({one for _, one in owners}),
        len(protocol.tests),
    )


@command("write-sre06-result", "--threshold 2.5 data/sre06/model2gender scores/gmm-csw.txt gmm-csw.nist")
@_task_option
@click.option("--threshold", type=Real(), required=True, help="Accept the scores at or above this.")
@click.argument("model2gender", type=INPUT)
@click.argument("scores", type=INPUT)
@click.argument("result", type=OUTPUT)
def write_sre06_result(task: str, threshold: float, model2gender: Path, scores: Path, result: Path) -> None:
    """Write the scores of prepare-sre06's trials as NIST's nine-field result file."""
    from sbesv.corpora.sre06 import result_lines
    from sbesv.io.atomic import write_lines
    from sbesv.io.scores import read_scores
    from sbesv.io.tables import read_genders

    trials, values = read_scores(scores)
    models, tests = map(trials.models.__getitem__, trials.model), map(trials.tests.__getitem__, trials.test)
    rows = zip(models, tests, values.tolist(), strict=True)
    write_lines(result, result_lines(task, rows, read_genders(model2gender), threshold, scores))
    log.info("wrote %d trials, of which %d are accepted", len(values), (values >= threshold).sum())
