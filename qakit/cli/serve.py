"""`qakit serve`."""

import argparse
import os

from qakit.adapters.settings import read_search
from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment
from qakit.cli.flags import (
    SEARCH_HELP,
    add_judge_flags,
    add_task_file_flags,
    chosen_grader,
    judge_address,
    require_named_judges,
    require_named_search,
    task_file_options,
)
from qakit.errors import QakitError
from qakit.loading.load_tasks import load_tasks


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("environment", type=environment_flag, help=ENVIRONMENT_HELP)
    add("--host", default="127.0.0.1", help="any other address needs a token")
    add("--port", type=int, default=8080)
    add("--token", default=os.environ.get("QAKIT_TOKEN"), help="what clients must send as their key (or QAKIT_TOKEN)")
    add("--tasks", metavar="FILE", help="serve these tasks instead of the published ones")
    add_task_file_flags(parser)
    add("--split", action="append", help="serve only this split; may be repeated")
    add_judge_flags(parser)
    add("--service-tier", metavar="TIER", help="the judge's, such as flex, at half price")
    add("--search", help=SEARCH_HELP)
    add("--rubric")
    add("--concurrency", type=int, default=32, help="calls at once to the judge or the search, over all sessions")


def serve(args: argparse.Namespace) -> None:
    """Serve an environment by the Open Reward Standard."""
    from qakit.adapters import openreward
    from qakit.adapters.scorer import Scorer

    token = openreward.checked_token(args.token, args.host)
    env = import_environment(args.environment)
    tasks = None
    if args.tasks:
        tasks = load_tasks(args.tasks, env=env, **task_file_options(args))
        env.check(tasks)
        require_named_search(env, args)
    elif not env.splits:
        raise QakitError(f"{env.name} has no tasks of its own. Add --tasks FILE.")
    elif args.column or args.rows or args.encoding:
        raise QakitError("--rows, --column and --encoding describe a file. Add --tasks FILE, or leave them out.")
    grader = chosen_grader(env, args.judge, service_tier=args.service_tier, **judge_address(args))
    scorer = Scorer(env, grader, args.rubric, concurrency=args.concurrency)
    if args.tasks:
        require_named_judges(scorer.judges(), args)
    app = openreward.application(scorer, tasks=tasks, splits=args.split, search=read_search(args.search), token=token)
    openreward.listen(app, env.name, args.host, args.port)
