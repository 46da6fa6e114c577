"""`qakit scaffold`."""

import argparse
from pathlib import Path

from qakit.cli.environments import ENVIRONMENT_HELP, environment_flag, import_environment
from qakit.loading.load_tasks import load_tasks


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("environment", type=environment_flag, help=ENVIRONMENT_HELP)
    add("folder", metavar="DIR")
    add("--name", help="the package's name")
    add("--tasks", metavar="FILE", help="the tasks that the package loads by default")


def scaffold(args: argparse.Namespace) -> None:
    """Write an environment as a small installable package for verifiers."""
    from qakit.adapters.scaffold import write_package

    env = import_environment(args.environment)
    tasks = Path(args.tasks).expanduser().absolute() if args.tasks else None
    if tasks:
        env.check(load_tasks(tasks, env=env))  # a flaw shows now, not in the trainer
    print(write_package(env, args.environment, Path(args.folder), name=args.name, tasks=tasks))
