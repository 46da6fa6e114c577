"""`load_runs`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from qakit.engine.saved_files import read_metadata
from qakit.engine.saved_runs import holds_parts, read_saved
from qakit.envs import Environment, environment
from qakit.errors import QakitError, warn
from qakit.loading.logs.dumps import Steps, is_dump, read_dump
from qakit.loading.logs.formats import read_log, reader_for
from qakit.loading.logs.lm_eval import NoAnswers
from qakit.loading.logs.log import Log
from qakit.loading.runs.log import from_log
from qakit.loading.runs.paths import find_paths
from qakit.loading.runs.saved import from_saved, is_saved_run
from qakit.loading.runs.several import Loaded, joined, told_apart
from qakit.loading.runs.table import from_table
from qakit.loading.task_files.tasks import Reading
from qakit.schema import TASK, require
from qakit.tables.advice import FixableError, with_tried_advice
from qakit.tables.files import kind_of, stem_of
from qakit.tables.json_records import InvalidJson
from qakit.tables.table import read_table
from qakit.text import shorten

# With any other `columns`, the user reads a log as a plain table.
_SUITS_A_LOG: tuple[Mapping[str, str] | None, ...] = (None, {}, {"task_id": "custom_id"})


def load_runs(
    source: Any,
    *,
    tasks: pl.DataFrame | None = None,
    env: str | Environment | None = None,
    columns: Mapping[str, str | None] | None = None,
    rows: str | None = None,
    name: str | None = None,
    encoding: str | None = None,
    steps: int | Iterable[int] | None = None,
    reference_is: str | None = None,
    worked_solutions: bool = True,
) -> pl.DataFrame:
    """Load answers that were saved earlier or made elsewhere, as `run_agent` would return them.

    Returns the columns of `load_tasks` and `run_agent`, and those of later stages where the source has them.

    `source` is a file or folder saved by qakit, any table, OpenAI Batch output, or what vf-eval, Inspect, lm-eval,
    HELM or promptfoo wrote. With `tasks`, a table's rows are joined on `task_id` (or the source's id) and need only
    `response` or `answer`. Without, they bring `question`, `reference` and `answer`, and `env` says whose way of
    reading replies to use. Here `answer` is always the model's. A list of replies is several samples, and the source's
    own verdicts are kept in `source_correct`.

    `source` may also be a list of paths, a glob or a parent folder. Each run is named by its model or its file, and
    runs of one name are told apart by the time that their tool recorded, or else by their paths.

    `columns` maps qakit's names to yours, `rows="a.b"` makes a row of each item of a nested list, and `encoding` names
    a text file's. References are read as in `load_tasks`, with `reference_is` and `worked_solutions`.

    A folder in which verl, TRL or prime-rl dumps its rollouts also has `step`, `paid_reward` and the reward's
    components. `steps` picks some of its steps, as in `range(0, 500, 10)`, and the other files are not read.

    >>> qa.load_runs("answers.csv", tasks=tasks, columns={"task_id": "pmid", "answer": "prediction"})
    >>> qa.load_runs("outputs/evals/*")
    """
    loaded = load_each(
        list(source) if isinstance(source, Iterator) else source,  # such as Path.glob's
        tasks=tasks,
        env=env,
        columns=columns,
        rows=rows,
        name=name,
        encoding=encoding,
        steps=steps,
        reference_is=reference_is,
        worked_solutions=worked_solutions,
    )
    return joined(loaded)


@with_tried_advice
def load_each(source: Any, *, name: str | None = None, **arguments: Any) -> list[Loaded]:
    """Return what `load_runs` does, with a frame for each file or folder that was read."""
    loader = _Loader(**arguments)
    paths = find_paths(source)
    if paths is None:
        loaded = [Loaded(Path(), loader.table(source, name))]
    elif len(paths) == 1:
        loaded = [loader.path(next(iter(paths)), name)]
    else:
        loaded = told_apart(_load_all(loader, paths), name)
    keys = [each.runs["run", "task_id"] for each in loaded if not each.folder]  # a trainer draws only some of its tasks
    if loader.tasks is not None and keys:
        asked = loader.tasks["task_id"].n_unique()
        counts = pl.concat(keys).group_by("run").agg(count=pl.n_unique("task_id")).filter(pl.col("count") < asked)
        for run, count in counts.sort("count", "run").head(1).iter_rows():
            warn(f"{run} has answers to {count:,} of the {asked:,} tasks. Every figure leaves the others out.")
    return loaded


def _load_all(loader: "_Loader", paths: Mapping[Path, bool]) -> list[Loaded]:
    """Load several paths. One that the user did not name is left out if it is other data, and not a damaged run."""
    loaded, left_out = [], {}
    for path, is_named in paths.items():
        try:
            loaded.append(loader.path(path, is_one_of_several=True))
        except QakitError as error:
            if is_named or (is_dump(path) if loader.steps is not None else _is_damaged(path, error)):
                error.args = (str(error) if str(path) in str(error) else f"{path}: {error}",)
                raise
            left_out[path] = error
    if not loaded:
        raise next(iter(left_out.values()))
    if left_out:
        names = shorten(", ".join(map(str, left_out)), 400)
        warn(f"No answers were read from {names}. {next(iter(left_out.values()))}")
    return loaded


def _is_damaged(path: Path, error: QakitError) -> bool:
    """Return whether an error shows a fault in what may be a run, and not just that a file holds other data."""
    if path.is_dir() or reader_for(path):
        return not isinstance(error, NoAnswers)
    if isinstance(error, FixableError) or not path.stat().st_size:
        return False
    return kind_of(path) != ".json" or isinstance(error, InvalidJson)  # settings are often JSON, of any shape


@dataclass(frozen=True)
class _Loader:
    """The arguments of `load_runs` that hold for every source."""

    tasks: pl.DataFrame | None = None
    env: str | Environment | None = None
    columns: Mapping[str, str | None] | None = None
    rows: str | None = None
    encoding: str | None = None
    steps: Steps = None
    reference_is: str | None = None
    worked_solutions: bool = True

    def __post_init__(self) -> None:
        self.reading()  # checks the arguments
        if self.tasks is not None:
            require(self.tasks, TASK, "load_runs")
        if self.tasks is not None and (self.reference_is or not self.worked_solutions):
            raise QakitError("tasks= brings the references. Pass reference_is= or worked_solutions= to load_tasks.")

    def reading(self) -> Reading:
        return Reading.of(self.columns, self.reference_is, self.worked_solutions)

    def named_environment(self) -> Environment | None:
        """`tasks` name their own environment, so `env` counts only without them."""
        return environment(self.env) if self.env and self.tasks is None else None

    def path(self, path: Path, name: str | None = None, is_one_of_several: bool = False) -> Loaded:
        has_parts = holds_parts(path)
        is_plain = not self.columns and not self.rows
        if is_plain and not has_parts and (dump := read_dump(path, self.steps, self.encoding)):
            return self._log(path, dump, name)
        self._refuse_steps()
        saved = read_saved(path) if has_parts or is_plain else None
        if saved is not None and (has_parts or is_saved_run(saved)):
            return Loaded(path, from_saved(saved, name, str(path), tasks=self.tasks, env=self.env))
        if path.is_dir():
            raise QakitError(f"columns= and rows= are for a table, and {path} is a trainer's folder. Leave them out.")
        if self.columns in _SUITS_A_LOG and not self.rows and (log := read_log(path, self.encoding)):
            if is_one_of_several and log.reader.has_file_per_task:  # each folder is a model's
                log.model = log.model or path.absolute().parent.name
            return self._log(path, log, name)
        return Loaded(path, self.table(path, name))

    def table(self, source: Any, name: str | None) -> pl.DataFrame:
        self._refuse_steps()
        table = read_table(source, self.encoding, self.columns, self.rows)
        is_file = isinstance(source, Path)
        if is_saved_run(table.frame) and not self.columns:
            if is_file and source.suffix == ".parquet":
                read_metadata(source)  # refuses a file of a later format
            return from_saved(table.frame, name, table.name, tasks=self.tasks, env=self.env)
        return from_table(
            table,
            self.reading(),
            tasks=self.tasks,
            env=self.named_environment(),
            columns=self.columns,
            name=name,
            default_name=stem_of(source) if is_file else "loaded",
        )

    def _log(self, path: Path, log: Log, name: str | None) -> Loaded:
        runs = from_log(log, self.reading(), tasks=self.tasks, env=self.named_environment(), name=name)
        return Loaded(path, runs, log.reader, log.task, log.time, log.folder)

    def _refuse_steps(self) -> None:
        if self.steps is not None:
            raise QakitError(
                "steps= is for a trainer's folder, read without columns=. Leave it out, and filter the frame."
            )
