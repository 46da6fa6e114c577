"""`qakit cache`."""

import argparse

from qakit.engine.cache import KINDS, cache_info, clear_cache, matching
from qakit.engine.folders import cache_folder
from qakit.views.terminal import show_table


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("verb", nargs="?", choices=["info", "clear"], default="info")
    add("--kind", choices=KINDS)
    add("--model")


def cache(args: argparse.Namespace) -> None:
    """Show the cached calls, or clear them."""
    if args.verb == "clear":
        removed = clear_cache(args.kind, args.model)
        print(f"Removed {removed} cached calls.")
        return
    print(cache_folder())
    show_table(matching(cache_info(), args.kind, args.model))
