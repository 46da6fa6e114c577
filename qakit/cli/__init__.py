"""The command line. Each command has a module with its flags and its action, whose docstring is its help text."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from qakit.cli import cache, demo, report, run, scaffold, serve
from qakit.errors import QakitError
from qakit.text import explain, printable, without_keys

_COMMANDS = [
    (run.run, run.add_flags),
    (demo.demo, demo.add_flags),
    (report.report, report.add_flags),
    (cache.cache, cache.add_flags),
    (serve.serve, serve.add_flags),
    (scaffold.scaffold, scaffold.add_flags),
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(without_keys(message))}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="qakit", description="Run, grade and inspect question-answering environments.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for action, add_flags in _COMMANDS:
        about = action.__doc__
        command = commands.add_parser(action.__name__, help=about, description=about, allow_abbrev=False)
        command.set_defaults(action=action)
        add_flags(command)
    return parser


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(printable(f"warning: {message}"), file=sys.stderr)


def _one_line(error: Exception) -> str:
    if isinstance(error, QakitError | OSError):
        text = str(error)
    else:
        text = f"{explain(error)} (QAKIT_DEBUG=1 shows the traceback)"
    return printable(" ".join(without_keys(text).split()))


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a domain's name may not fit the terminal's encoding
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            args.action(args)
        except KeyboardInterrupt:
            print("qakit: interrupted. Finished calls are cached, so the same command resumes.", file=sys.stderr)
            return 130
        except Exception as error:
            if os.environ.get("QAKIT_DEBUG"):
                raise
            print(f"qakit: {_one_line(error)}", file=sys.stderr)
            return 1
    return 0
