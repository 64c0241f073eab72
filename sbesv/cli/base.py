"""What every command shares: Kaldi's option syntax, --config, --job, and the guards on output paths."""

import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from sbesv.errors import UserError
from sbesv.io.keyfile import is_key_file
from sbesv.io.text import read_lines
from sbesv.parallel import Job

T = TypeVar("T")

log = logging.getLogger("sbesv")

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
INPUT_DIR = click.Path(exists=True, file_okay=False, path_type=Path)
INPUT_ANY = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
OUTPUT_DIR = click.Path(file_okay=False, path_type=Path)

DATA_TABLES = ("wav.scp", "segments", "utt2spk", "spk2utt", "utt2session", "spk2gender")


class Real(click.FloatRange):
    """A finite number in a range."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


POSITIVE = Real(min=0, min_open=True)
FRACTION = Real(0, 1, min_open=True, max_open=True)


def _parse_job(ctx: click.Context, param: click.Parameter, text: str) -> Job:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"'{text}' is not I/N with I from 1 to N, such as 3/10.")
    return Job(int(match[1]), int(match[2]))


job_option = click.option(
    "--job", default="1/1", metavar="I/N", callback=_parse_job, help="Do share I of N of the work."
)


class Command(click.Command):
    """A subcommand that takes --config, and whose outputs cannot destroy an input or a key."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        text = "File of --name=value lines; the command line overrides it."
        self.params.append(click.Option(["--config"], type=INPUT, multiple=True, help=text))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = args if self.allow_interspersed_args else []  # A launcher's include its program's options.
        overridden = {self._option(argument.partition("=")[0]) for argument in own}
        args = [word for argument in args for word in self._plain(argument)]
        given = self.make_parser(ctx).parse_args(list(args))[0].get("config")
        files = [Path(name) for name in given] if isinstance(given, list) else []
        configured = (word for file in files for word in self._configured(ctx, file))
        kept = [word for word in configured if self._option(word.partition("=")[0]) not in overridden]
        return super().parse_args(ctx, kept + args)

    def _option(self, name: str) -> click.Option | None:
        options = (param for param in self.params if isinstance(param, click.Option))
        return next((option for option in options if name in option.opts + option.secondary_opts), None)

    def _plain(self, argument: str) -> list[str]:
        """Kaldi's --flag=true and --flag=false in click's spelling."""
        name, equals, value = argument.partition("=")
        option = self._option(name) if equals else None
        if option is None or not option.is_flag:
            return [argument]
        opposite = option.secondary_opts if name in option.opts else option.opts
        return [name] if click.BOOL.convert(value, option, None) else opposite[:1]

    def _configured(self, ctx: click.Context, path: Path) -> Iterable[str]:
        """The options in a config file, each checked so that a fault is reported with its line."""
        for number, line in read_lines(path):
            if not (setting := line.partition("#")[0].strip()):
                continue
            name, equals, value = (part.strip() for part in setting.partition("="))
            name = name.replace("_", "-")
            option = self._option(name)
            if option is None or name == "--config" or not (equals or option.is_flag):
                raise UserError(
                    f"{path}, line {number}: '{setting}' is not --name=value with an option of {self.name}; "
                    f"see `sbesv {self.name} --help`"
                )
            try:
                if equals:
                    option.type.convert(value, option, ctx)
            except click.BadParameter as error:
                hint = " Write decimals with a point." if re.fullmatch(r"-?\d+,\d+", value) else ""
                raise UserError(f"{path}, line {number}: {name}: {error.message}{hint}") from error
            yield from self._plain(f"{name}{equals}{value}")

    def _paths(self, ctx: click.Context, *types: click.Path) -> list[Path]:
        values = (ctx.params.get(param.name or "") for param in self.params if param.type in types)
        return [
            path for value in values if value for path in (value if isinstance(value, tuple) else [value])
        ]

    def invoke(self, ctx: click.Context) -> Any:
        inputs = self._paths(ctx, INPUT, INPUT_DIR, INPUT_ANY)
        inputs += [folder / name for folder in inputs if folder.is_dir() for name in DATA_TABLES]
        ctx.meta["inputs"] = inputs
        check_outputs(self._paths(ctx, OUTPUT, OUTPUT_DIR))
        del ctx.params["config"]
        return super().invoke(ctx)


def refuse_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is a key, or one of `inputs` under any name."""
    if not (output.is_file() or output.is_dir()):
        return
    if any(source.exists() and output.samefile(source) for source in inputs):
        raise UserError(f"{output}: is both an input and an output; write to another name")
    if is_key_file(output):
        raise UserError(f"{output}: is a key, and keys are never overwritten; write to another name")


def check_outputs(outputs: Sequence[Path]) -> None:
    """Refuse outputs of the running command that are keys, its inputs or each other."""
    for position, output in enumerate(outputs):
        refuse_overwrite(output, click.get_current_context().meta["inputs"])
        if output.resolve() in map(Path.resolve, outputs[:position]):
            raise UserError(f"{output}: is named as two outputs; give each its own name")


def command(name: str, example: str) -> Callable[[Callable[..., Any]], Command]:
    """Declare a subcommand. Its docstring is its help, and `example` is the rest of a real command line."""
    return click.command(name, cls=Command, epilog=f"\b\ne.g.: sbesv {name} {example}")


def progress(items: Iterable[T], total: int | None = None) -> Iterable[T]:
    """`items`, with a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, leave=False, delay=1)
