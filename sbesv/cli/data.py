"""Commands that make, check and edit data directories."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sbesv.cli.base import (
    DATA_TABLES,
    INPUT,
    INPUT_ANY,
    INPUT_DIR,
    OUTPUT_DIR,
    Real,
    check_outputs,
    command,
    log,
    progress,
)
from sbesv.errors import UserError, counted
from sbesv.parallel import thread_map

if TYPE_CHECKING:
    from sbesv.io.datadir import DataDir

channel_option = click.option(
    "--channel",
    type=click.Choice(["A", "B"], case_sensitive=False),
    metavar="A|B",
    help="The channel to read from recordings that have two different ones: A is the first, or left.",
)


def save_data(folder: Path, data: "DataDir") -> None:
    """Write a data directory, with the closing line."""
    from sbesv.io.datadir import write_data_dir

    check_outputs([folder / name for name in DATA_TABLES])
    write_data_dir(folder, data)
    unknown = [speaker for speaker in data.spk2utt if speaker not in data.genders]
    if unknown and data.genders:
        log.warning("wrote no spk2gender, as the sex of %s is unknown", counted(unknown, "speaker"))
    log.info("wrote %s to %s", data, folder)


@command("prepare-data", "LibriSpeech/dev-clean data/eval")
@click.option(
    "--channel",
    type=click.Choice(["A", "B", "both"], case_sensitive=False),
    metavar="A|B|both",
    help="What to take from two-channel files. With both, each side is an unknown speaker of its own.",
)
@click.option(
    "--speakers/--no-speakers",
    default=True,
    help="Whether the folders name speakers. If not, any tree will do, and each file is its own speaker.",
)
@click.argument("audio_dir", type=INPUT_DIR)
@click.argument("data_dir", type=OUTPUT_DIR)
def prepare_data(channel: str | None, speakers: bool, audio_dir: Path, data_dir: Path) -> None:
    """Make a Kaldi data directory from a tree of SPEAKER/[SESSION/]file recordings.

    Sexes come from a spk2gender, SPEAKERS.TXT or vox1_meta.csv in AUDIO_DIR or the folder above it.
    """
    from sbesv.corpora.tree import read_tree

    data = read_tree(audio_dir, speakers, channel)
    if speakers and (loose := [one.id for one in data.utterances if one.id == one.speaker]):
        log.warning("each of %s is its own speaker, as no folder names one", counted(loose, "utterance"))
    save_data(data_dir, data)


@command("validate-data", "data/eval")
@click.option("--audio/--no-audio", default=True, help="Also decode every utterance, running any commands.")
@channel_option
@click.argument("data_dir", type=INPUT_ANY)
def validate_data(audio: bool, channel: str | None, data_dir: Path) -> None:
    """Check a data directory's tables and audio, and list every unusable utterance."""
    from sbesv.corpora.checking import examine, require_genders
    from sbesv.io.datadir import read_data_dir

    data = read_data_dir(data_dir)
    if data.genders:
        require_genders(data, data_dir)
    if not audio:
        log.info("%s has %s; the tables agree", data_dir, data)
        return
    results = thread_map(lambda one: examine(one, channel), data.utterances)
    seconds, bad = 0.0, []
    for one, result in zip(data.utterances, progress(results, len(data.utterances)), strict=True):
        if isinstance(result, UserError):
            log.error("%s", result)
            click.echo(one.id)
            bad.append(one.id)
        else:
            seconds += result
    if bad:
        raise UserError(
            f"{data_dir}: {counted(bad, 'unusable utterance')} of {len(data.utterances)}; mend them, or give "
            "the ids on standard output to `sbesv subset-data --exclude --utt-list`"
        )
    log.info("%s has %s, %.2f hours; all is well", data_dir, data, seconds / 3600)


@command("subset-data", "--spk-list men.txt data/eval data/eval-men")
@click.option("--utt-list", type=INPUT, help="File whose lines start with the utterances to keep.")
@click.option("--spk-list", type=INPUT, help="File whose lines start with the speakers to keep.")
@click.option("--exclude", is_flag=True, help="Drop what the lists name, and keep the rest.")
@click.option("--gender", type=click.Choice(["m", "f"], case_sensitive=False), help="Keep one sex only.")
@click.argument("data_dir", type=INPUT_ANY)
@click.argument("out_dir", type=OUTPUT_DIR)
def subset_data(
    utt_list: Path | None,
    spk_list: Path | None,
    exclude: bool,
    gender: str | None,
    data_dir: Path,
    out_dir: Path,
) -> None:
    """Copy part of a data directory, chosen by utterance, speaker or sex."""
    from sbesv.corpora.checking import require_genders
    from sbesv.corpora.editing import listed
    from sbesv.io.datadir import DataDir, read_data_dir

    if not (utt_list or spk_list or gender):
        raise click.UsageError("Give --utt-list, --spk-list or --gender.")
    data = read_data_dir(data_dir)
    kept = data.utterances
    if utt_list:
        ids = listed(utt_list, {one.id for one in data.utterances}, "utterance", exclude)
        kept = [one for one in kept if one.id in ids]
    if spk_list:
        speakers = listed(spk_list, set(data.spk2utt), "speaker", exclude)
        kept = [one for one in kept if one.speaker in speakers]
    if gender:
        require_genders(data, data_dir)
        kept = [one for one in kept if data.genders[one.speaker] == gender]
    if not kept:
        raise UserError(f"{data_dir}: no utterance would be left; check the lists and --gender")
    save_data(out_dir, DataDir(kept, data.genders))


@command("combine-data", "data/background data/background-noisy data/train")
@click.argument("data_dirs", type=INPUT_ANY, nargs=-1, required=True)
@click.argument("out_dir", type=OUTPUT_DIR)
def combine_data(data_dirs: tuple[Path, ...], out_dir: Path) -> None:
    """Join data directories whose utterances differ."""
    from sbesv.corpora.editing import combine
    from sbesv.io.datadir import read_data_dir

    save_data(out_dir, combine({path: read_data_dir(path) for path in data_dirs}))


@command("cut-data", "--seconds 5 data/background data/background-5s")
@click.option("--seconds", type=Real(min=0.1), default=5.0, help="The length to aim for.")
@click.argument("data_dir", type=INPUT_ANY)
@click.argument("out_dir", type=OUTPUT_DIR)
def cut_data(seconds: float, data_dir: Path, out_dir: Path) -> None:
    """Cut each utterance into equal segments of about the given length, without copying audio."""
    from sbesv.corpora.editing import pieces
    from sbesv.io.audio import duration
    from sbesv.io.datadir import DataDir, read_data_dir

    data = read_data_dir(data_dir)
    durations = progress(thread_map(duration, data.utterances), len(data.utterances))
    timed = zip(data.utterances, durations, strict=True)
    save_data(
        out_dir,
        DataDir([piece for one, length in timed for piece in pieces(one, length, seconds)], data.genders),
    )


@command("make-trials", "--background data/background data/eval exp/protocol")
@click.option(
    "--trials",
    type=INPUT,
    help="Use this list, in Kaldi's or VoxCeleb's form, whose names are utterance ids or paths.",
)
@click.option(
    "--background", type=INPUT_ANY, help="A data directory that must share no speaker with DATA_DIR."
)
@click.argument("data_dir", type=INPUT_ANY)
@click.argument("out_dir", type=OUTPUT_DIR)
def make_trials(trials: Path | None, background: Path | None, data_dir: Path, out_dir: Path) -> None:
    """Choose enrolment and test utterances, and write the trial lists.

    Each speaker is enrolled on their first session, and every other utterance is tried against every model.
    A speaker without sessions is enrolled on the first half of their utterances. OUT_DIR gets enrol.spk2utt
    and trials, and session.spk2utt and session.trials, in which a test is a whole session.
    """
    from sbesv.corpora.protocol import (
        FILES,
        listed_protocol,
        require_disjoint,
        standard_protocol,
        write_protocol,
    )
    from sbesv.io.datadir import read_data_dir

    data = read_data_dir(data_dir)
    if background:
        require_disjoint(data, data_dir, read_data_dir(background), background)
    protocol, listed = listed_protocol(data, trials) if trials else (standard_protocol(data, data_dir), None)
    check_outputs([out_dir / name for name in FILES])
    write_protocol(out_dir, protocol, listed)
    models, tests = protocol.models, protocol.tests
    enrolled = {(one.speaker, one.session) for group in models.values() for one in group}
    if not listed and (
        split := {one.speaker: 0 for (one,) in tests.values() if (one.speaker, one.session) in enrolled}
    ):
        log.warning("%s enrolled and tested within one session, which flatters", counted(split, "speaker"))
    total = len(listed) if listed else len(models) * len(tests)
    targets = sum(line.endswith(" target") for line in listed) if listed else len(tests)
    log.info(
        "%d models, %d tests in %d sessions: %d trials, of which %d are targets",
        *(len(models), len(tests), len(protocol.sessions), total, targets),
    )
