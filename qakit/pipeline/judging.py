"""Asking the judges of a reward's components, for `reward_breakdown` and the training adapters."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from qakit.engine.batch import execute
from qakit.engine.calls import Calls, Execution, Json, RowUsage
from qakit.engine.fingerprints import fingerprints, model_hashes
from qakit.engine.loop import together
from qakit.engine.saved_runs import POSITION
from qakit.errors import QakitError
from qakit.frames import nested
from qakit.graders.components import Judged
from qakit.models.backend import Backend, require_prices
from qakit.schema import JUDGING, RESERVED, Columns, checklist_columns, make_room, payable, require, tag_columns
from qakit.text import clean, digest

_CHECKSUM = "reward_checksum"


class Judging:
    """The job that the engine runs on each row: all its judged components, and all their criteria, at once."""

    stage = "judged rewards"
    error_column = "reward_error"

    def __init__(self, by_env: Mapping[str, Mapping[str, Judged]]) -> None:
        self._by_env = by_env
        self._all = [each for judged in by_env.values() for each in judged.values()]
        own = {column: kind for each in self._all for column, kind in each.adds.items()}
        if taken := [column for column in own if column in RESERVED or column in JUDGING.columns]:
            raise QakitError(f"A judged component's name makes the column {taken[0]!r}, which is qakit's. Rename it.")
        self.adds: Columns = own | {column: kind for column, kind in JUDGING.columns.items() if column != _CHECKSUM}
        self.reads: Sequence[str] = []
        self._judges = {
            env: json.dumps({name: each.backend.name for name, each in judged.items()})
            for env, judged in by_env.items()
        }

    def failed(self) -> pl.Expr:
        return pl.col(self.error_column).is_not_null()

    async def __call__(self, row: Json, calls: Calls, usage: RowUsage) -> Json:
        judged = self._by_env[row["env"]]
        usages = [RowUsage() for _ in judged]
        results = await together(
            [each.ask(row, calls, its_usage) for each, its_usage in zip(judged.values(), usages, strict=True)]
        )
        for each in usages:
            usage.add(each)
        cells = {column: value for result in results for column, value in result.items()}
        return cells | {
            "reward_judges": self._judges[row["env"]],
            "reward_cost_usd": usage.usd,
            "reward_input_tokens": usage.input_tokens,
            "reward_output_tokens": usage.output_tokens,
            self.error_column: next(filter(None, (cells[f"{name}_error"] for name in judged)), None),
        }

    def check(self, tasks: pl.DataFrame) -> None:
        for env, judged in self._by_env.items():
            for each in judged.values():
                each.check(tasks.filter(pl.col("env") == env))

    def prompts(self, graded: pl.DataFrame) -> Iterator[tuple[Backend, str]]:
        """Yield the model and the prompt of each call that these rows need."""
        for row in graded.filter(self._is_asked(graded)).iter_rows(named=True):
            for each in self._by_env[row["env"]].values():
                yield from [(each.backend, prompt) for prompt in each.prompts(row)] * each.votes

    async def on_engine(self, graded: pl.DataFrame, calls: Calls) -> pl.DataFrame:
        """Add the verdicts on the engine of a caller such as a trainer's adapter."""

        async def one(row: Json, is_asked: bool) -> Json:
            return await self(row, calls, RowUsage()) if is_asked else {}

        asked = graded.select(self._is_asked(graded)).to_series()
        results = await together([one(*pair) for pair in zip(graded.iter_rows(named=True), asked, strict=True)])
        return graded.with_columns(nested("results", clean(results), pl.Struct(dict(self.adds))).struct.unnest())

    def run(self, graded: pl.DataFrame, earlier: pl.DataFrame, execution: Execution) -> pl.DataFrame:
        """Add the verdicts. `earlier` is the same rows with any earlier scores, whose verdicts stay if they hold."""
        require(graded, ["task_id", "question"], "reward_breakdown")
        self.check(graded)
        require_prices(execution, *(each.backend for each in self._all))
        graded = make_room(graded, JUDGING)
        for each in self._all:
            graded = make_room(graded, checklist_columns(each.name) if each.column else tag_columns(each.name))
        self.reads = list(dict.fromkeys(["env", *(name for each in self._all for name in each.reads(graded.columns))]))

        is_asked = graded.select(self._is_asked(graded)).to_series()
        ready = self._without_calls(graded.with_row_index(POSITION).filter(~is_asked))
        if execution.cache != "refresh":
            ready = pl.concat([ready, self._still_valid(earlier, is_asked, execution)])
        by_role = {f"{name} in {env}": each for env, judged in self._by_env.items() for name, each in judged.items()}
        judged = execute(
            self,
            graded,
            execution,
            settings={role: each.settings() for role, each in by_role.items()},
            uses={f"judge of {role}": each.backend for role, each in by_role.items()},
            same=["response", "answer"],
            ready=ready,
        )
        return judged.with_columns(self._checksums(judged, execution))

    def _is_asked(self, graded: pl.DataFrame) -> pl.Expr:
        return payable(graded) & pl.col("env").is_in([env for env, judged in self._by_env.items() if judged])

    def _without_calls(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the results of rows that are not judged: no verdict, and no cost."""
        cells = {column: pl.lit(0 if kind.is_numeric() else None, kind) for column, kind in self.adds.items()}
        cells["reward_judges"] = pl.col("env").replace_strict(self._judges, return_dtype=pl.String)
        return rows.with_columns(**cells).select(POSITION, *self.adds)

    def _still_valid(self, earlier: pl.DataFrame, is_asked: pl.Series, execution: Execution) -> pl.DataFrame:
        """Return the earlier verdicts that need no call, even where the cache is off or on another machine."""
        has_verdicts = all(earlier.schema.get(column) == kind for column, kind in self.adds.items())
        if not has_verdicts or not {_CHECKSUM, *self.reads} <= set(earlier.columns):
            return pl.DataFrame(schema={POSITION: pl.UInt32(), **self.adds})
        is_same = earlier[_CHECKSUM] == self._checksums(earlier, execution)
        return earlier.select(*self.adds).with_row_index(POSITION).filter(is_asked & is_same, ~self.failed())

    def _checksums(self, judged: pl.DataFrame, execution: Execution) -> pl.Series:
        """Hash each row's verdicts with all that led to them. A function that cannot be pickled may have changed."""
        uses = {"judge": [each.backend for each in self._all]}
        code = fingerprints(uses)["judge"]
        if code is None:
            return pl.repeat(None, judged.height, dtype=pl.String, eager=True).alias(_CHECKSUM)
        shared: dict[str, Any] = {
            env: digest([code, model_hashes(uses, execution), [each.settings() for each in its.values()]])
            for env, its in self._by_env.items()
        }
        rows = judged.select(*self.reads, *self.adds).iter_rows()
        return pl.Series(_CHECKSUM, [digest([shared[row[0]], repr(row)], 16) for row in rows], pl.String)
