"""The command line. Each command imports the library only when it runs, so that help is instant."""

import glob
import io
import logging
import os
import sys
import warnings
from difflib import get_close_matches
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from upscale import __version__
from upscale.cli import batch, compare, export, info, pull, push, score, train
from upscale.cli.help import GroupedCommand, examples, write_options
from upscale.cli.output import report_error, report_warning
from upscale.system.errors import UpscaleError, UpscaleWarning, UsageError, explain

_OWN_OPTIONS = ("--help", "-h", "--version", "--install-completion", "--show-completion")


class _Commands(TyperGroup):
    """A first word that is no command is the first argument of `batch`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args[:1] == ["help"] and not os.path.lexists("help"):
            args = [*args[1:], "--help"]
        if args and args[0] not in (*self.commands, *_OWN_OPTIONS):
            close = get_close_matches(args[0], self.commands, n=1, cutoff=0.7)
            if close and args[0].isalpha() and not os.path.lexists(args[0]):
                raise UsageError(
                    f"'{args[0]}' is neither a file nor a command; did you mean {close[0]}?"
                )
            args = ["batch", *args]
        return super().parse_args(ctx, args or ([] if ctx.resilient_parsing else ["--help"]))

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        """Offering nothing makes the shell offer files, which most first words are."""
        if incomplete.startswith("-"):
            main_job = self.commands["batch"]
            own = main_job.make_context("batch", [], ctx, resilient_parsing=True)
            return [
                *main_job.shell_complete(own, incomplete),
                *super().shell_complete(ctx, incomplete),
            ]
        names_a_file = incomplete and glob.glob(f"{glob.escape(incomplete)}*")
        return [] if names_a_file else super().shell_complete(ctx, incomplete)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """The main job's options too, since most users never name its command."""
        main_job = self.commands["batch"]
        formatter.write_usage(ctx.command_path, "[OPTIONS] INPUT...")
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]", prefix="       ")
        main_job.format_help_text(ctx, formatter)
        self.format_commands(ctx, formatter)
        write_options(main_job, ctx, formatter, self)
        main_job.format_epilog(ctx, formatter)


app = typer.Typer(
    cls=_Commands,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
for _module, _function in (
    (batch, batch.batch),
    (score, score.score),
    (info, info.info),
    (compare, compare.compare),
    (train, train.train),
    (export, export.export),
    (pull, pull.pull),
    (push, push.push),
):
    _summary = "What runs when no command is named." if _module is batch else None
    app.command(cls=GroupedCommand, epilog=examples(_module.EXAMPLES), short_help=_summary)(
        _function
    )


def _show_version(asked: bool) -> None:
    if asked:
        print(f"upscale {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> NoReturn:
    _prepare_process()
    try:
        # On Windows, Typer would turn the output `a[1].png` into an existing `a1.png`.
        status = app(prog_name="upscale", standalone_mode=False, windows_expand_args=False)
    except typer.TyperException as error:
        report_error(error.format_message())
        status = error.exit_code
    except (UpscaleError, OSError, MemoryError) as error:
        report_error(explain(error))
        status = 2 if isinstance(error, UsageError) else 1
    sys.exit(status)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, UpscaleWarning):  # a library may have let its own through again
        report_warning(str(message))


def _prepare_process() -> None:
    # NumPy's idle BLAS threads would spin on the cores that the engine needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Libraries remark on odd files at length; what matters reaches users as our own one line.
    warnings.simplefilter("ignore")
    warnings.simplefilter("once", UpscaleWarning)
    warnings.showwarning = _show_warning
    logging.disable()
    for stream in ("stdout", "stderr"):  # print would send a closed one's lines to the other
        setattr(sys, stream, getattr(sys, stream) or open(os.devnull, "w"))  # noqa: SIM115
    for text in (sys.stdout, sys.stderr):  # on Windows, a pipe's code page lacks most names
        if isinstance(text, io.TextIOWrapper):
            text.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
