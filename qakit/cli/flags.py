"""The flags that several commands share."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from qakit.adapters.settings import read_judge
from qakit.envs import Environment
from qakit.errors import QakitError
from qakit.graders.judge import DefaultModel, Judge, default_model
from qakit.models.backend import Backend
from qakit.models.credentials import check_address, default_url, is_same_address
from qakit.models.model import Model

_JUDGE_HELP = "a model's name, or `offline` for rules and word overlap, which need no key"
SEARCH_HELP = "`tavily`, `keyless`, `none` for closed-book, or a folder or file to search"


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a user's table."""
    add = parser.add_argument
    add("--column", type=pair, action="append", default=[], metavar="OURS=YOURS", help="such as reference=gold")
    add("--rows", metavar="PATH", help="a nested list whose items are the rows, such as data.questions")
    add("--encoding", help="the file's, such as cp1252 (default: detected)")


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return those flags as arguments of `load_tasks` and `load_runs`."""
    return {"columns": dict(args.column), "encoding": args.encoding} | ({"rows": args.rows} if args.rows else {})


def add_task_file_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a file of tasks."""
    add_file_flags(parser)
    add = parser.add_argument
    add(
        "--reference-is",
        metavar="KIND",
        help="of a list: aliases, parts, sequence or text; beside options: letter, text, index_from_0 or index_from_1",
    )
    add("--whole-solutions", action="store_true", default=None, help="keep a worked solution whole as the reference")


def task_file_options(args: argparse.Namespace) -> dict[str, Any]:
    return file_options(args) | {"reference_is": args.reference_is, "worked_solutions": not args.whole_solutions}


def add_judge_flags(parser: argparse._ActionsContainer, purpose: str = "") -> None:
    add = parser.add_argument
    add("--judge", help=purpose + _JUDGE_HELP)
    add("--judge-base-url", metavar="URL", help="the judge's endpoint")
    add("--judge-api-key-env", metavar="NAME", help="the variable that holds the judge's key")


def judge_address(args: argparse.Namespace) -> dict[str, Any]:
    """Return those flags as arguments of `Model`."""
    return {"base_url": args.judge_base_url, "api_key_env": args.judge_api_key_env}


def uses_judge_flag(env: Environment, judge: str | None) -> bool:
    """Return whether `--judge`, or its default, grades this environment."""
    if env.grader is not None:
        return judge is not None
    return not env.labels  # fixed labels need no judge, whatever the flag says


def require_named_judges(judges: Sequence[Backend], args: argparse.Namespace) -> None:
    """Refuse to send questions, references and answers to a judge that nobody has named."""
    unnamed = [str(judge.model.base_url) for judge in judges if isinstance(judge.model, DefaultModel)]
    if os.environ.get("QAKIT_JUDGE") or all(is_same_address(url, args.judge_base_url or "") for url in unnamed):
        return
    raise QakitError(
        "No judge is named, and questions, references and answers go to no service that you have not named. Add "
        "--judge offline for rules and word overlap, or --judge with a model's name, and give each judge in a rubric "
        f"its model. For the default judge, add --judge-base-url {check_address(default_url())}"
    )


def require_named_search(env: Environment, args: argparse.Namespace) -> None:
    """Refuse to send queries about a user's own questions to a search service that nobody has named."""
    if env.search and args.search is None:
        raise QakitError(
            "No search is named, and your questions go to no service that you have not named. Add --search tavily, "
            "--search none, or --search with a folder of documents."
        )


def chosen_grader(env: Environment, judge: str | None, **model_settings: Any) -> Any:
    """Return the grader that `--judge` asks for, or None where the environment grades in its own way."""
    if not uses_judge_flag(env, judge):
        return None
    if judge == "offline":
        return read_judge(judge)
    return Judge(Model(judge, **model_settings) if judge else DefaultModel(default_model(), **model_settings))
