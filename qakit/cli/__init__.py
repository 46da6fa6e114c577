"""The command line: its flags, and errors as one line."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from qakit.cli import commands
from qakit.engine.cache import KINDS
from qakit.envs import ENVIRONMENTS
from qakit.errors import QakitError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="qakit", description="Run, grade and inspect question-answering environments.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any) -> Any:
        sub = subparsers.add_parser(
            action.__name__, help=action.__doc__, description=action.__doc__, allow_abbrev=False
        )
        sub.set_defaults(action=action)
        return sub.add_argument

    judge = "a model's name, or `offline` for rules and word overlap, which need no key"
    search = "`tavily`, `keyless`, `none` for closed-book, or a folder or file to search"
    add = command(commands.run)
    add("source", help=f"{', '.join(ENVIRONMENTS)}, or a file of tasks")
    add("--model", required=True, help="a model's name, `local`, or `local:<hub id or folder>`")
    add("--split", help="`starter` needs no download")
    add("-n", type=int, help="draw this many tasks")
    add("--seed", type=int, default=0, help="for that draw")
    add("--samples", type=int, default=1, metavar="K", help="answers per task")
    add("--judge", help=judge)
    add(
        "--base-url",
        metavar="URL",
        help="an OpenAI-compatible endpoint, for the model and for a judge named by --judge",
    )
    add("--judge-base-url", metavar="URL", help="another endpoint for the judge")
    add("--api", choices=["responses", "chat"], help="default: responses at OpenAI, chat elsewhere")
    add("--param", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="such as temperature=0.6")
    add("--price", type=float, nargs=2, metavar=("IN", "OUT"), help="the model's, in dollars per million tokens")
    add("--judge-price", type=float, nargs=2, metavar=("IN", "OUT"), help="the judge's")
    add("--no-constrain", action="store_true", help="switch off the embedded model's constrained decoding")
    add("--env", choices=ENVIRONMENTS, help="whose behaviour a file's tasks borrow")
    add("--column", type=_pair, action="append", default=[], metavar="OURS=YOURS", help="such as reference=gold")
    add("--search", help=search)
    add("--max-turns", type=int)
    add("--rubric")
    add("--name", help="the run's label (default: the model's name)")
    add("--out", metavar="PATH", help="a .parquet file, or a folder of parts (default: a file in runs/)")
    add("--concurrency", type=int, default=32)
    add("--budget-usd", type=float, help="for running and grading together")
    add("--dask", metavar="ADDRESS", help="a Dask scheduler")
    add = command(commands.demo)
    add("--model", default="local", help="default: the embedded one")
    add = command(commands.report)
    add("runs", nargs="+", metavar="RUN", help="a saved file or folder")
    add("-o", "--out", default="report.html")
    add("--judge", help=f"for runs that are not graded yet: {judge}")
    add = command(commands.cache)
    add("verb", nargs="?", choices=["info", "clear"], default="info")
    add("--kind", choices=KINDS)
    add("--model")
    add = command(commands.serve)
    add("environment", choices=ENVIRONMENTS)
    add("--host", default="127.0.0.1", help="any other address needs a token")
    add("--port", type=int, default=8080)
    add("--token", default=os.environ.get("QAKIT_TOKEN"), help="what clients must send as their key (or QAKIT_TOKEN)")
    add("--split", action="append", help="serve only this split; may be repeated")
    add("--judge", help=judge)
    add("--search", help=search)
    add("--rubric")
    add = command(commands.scaffold)
    add("environment", choices=ENVIRONMENTS)
    add("folder", metavar="DIR")
    add("--name", help="the package's name")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a domain's name may not fit the terminal's encoding
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where, **more: print(f"warning: {message}", file=sys.stderr)
        try:
            args.action(args)
        except KeyboardInterrupt:
            print("qakit: interrupted. Finished calls are cached, so the same command resumes.", file=sys.stderr)
            return 130
        except Exception as error:
            if os.environ.get("QAKIT_DEBUG"):
                raise
            expected = isinstance(error, QakitError | OSError)
            said = str(error) if expected else f"{type(error).__name__}: {error} (QAKIT_DEBUG=1 shows the traceback)"
            print("qakit:", *said.split(), file=sys.stderr)
            return 1
    return 0
