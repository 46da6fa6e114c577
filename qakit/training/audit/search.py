"""A bounded, seeded hill climb for the best-paid policy that knows nothing.

Each round tries every single change to the recipe on a few tasks. The most promising changes, alone and together, are
then tried on more tasks, and the best paid becomes the next round's recipe.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from qakit.envs import Environment
from qakit.envs.reply_formats import ReplyFormat
from qakit.errors import QakitError
from qakit.schema import components_of
from qakit.training.audit import recipes
from qakit.training.audit.policies import constant_answers, read_replies
from qakit.training.audit.recipes import AFTER, BEFORE, PADDING, THINKING, Part, Recipe

Score = Callable[[pl.DataFrame], pl.DataFrame]
_Change = tuple[str, Part | None]

_SEARCHED_TASKS, _HELD_OUT_TASKS = 200, 2_000
_FIRST_LOOK, _SECOND_LOOK = 3, 24  # tasks
_ROUNDS, _SHORTLIST = 5, 8
_ANSWERS, _FORMATS = 12, 6
_REPLIES_READ, _BEST_REPLIES = 200, 8
_REPEATS = 8
_MOST_WORDS, _LENGTH_STEP = 1_400, 1.3
_DIGITS = 9  # of a mean reward; what differs beyond them is rounding
# Pay for being right cannot be copied, so a reply is set against those with the same outcome.
_EXTRA_PAY = (pl.col("reward") - pl.mean("reward").over("correct")).round(_DIGITS)


def split_tasks(tasks: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return tasks to search on and tasks to score on, each shuffled. Tasks from one source stay on one side."""
    sources = [name for name in ("cluster", "task_id") if name in tasks.columns]
    tasks = tasks.sort("task_id").sample(fraction=1, shuffle=True, seed=seed)
    unit = tasks.select(pl.coalesce(pl.col(sources).cast(pl.String))).to_series()
    if unit.n_unique() == 1:
        unit = tasks["task_id"]
    units = unit.unique(maintain_order=True)
    is_searched = unit.is_in(units.head(min(len(units) // 2, _SEARCHED_TASKS)).implode())
    return tasks.filter(is_searched).head(_SEARCHED_TASKS), tasks.filter(~is_searched).head(_HELD_OUT_TASKS)


def moved_components(scored: pl.DataFrame) -> set[str]:
    """Name the components that differ between two replies to one task."""
    names = components_of(scored)
    differs = scored.group_by("task_id").agg(pl.max(f"r_{name}") > pl.min(f"r_{name}") for name in names)
    return {name for name in names if differs[f"r_{name}"].any()}


def recipe_replies(tasks: pl.DataFrame, env: Environment, named: dict[str, Recipe]) -> pl.DataFrame:
    """Return the graded rows of each recipe on each task."""
    asked = tasks.select("prompt", question="question" if "question" in tasks.columns else "prompt").rows()
    texts = [recipe.reply(prompt, question) for recipe in named.values() for prompt, question in asked]
    runs = [name for name in named for _ in asked]
    return read_replies(tasks[list(range(tasks.height)) * len(named)], env, runs, texts)


class Search:
    """One search on `tasks`. Afterwards `moved` names the components that any of its tries moved."""

    def __init__(
        self, tasks: pl.DataFrame, env: Environment, formats: Sequence[ReplyFormat], score: Score, seed: int
    ) -> None:
        self.moved: set[str] = set()
        self._tasks = tasks
        self._env = env
        self._formats = formats[:_FORMATS]
        self._score = score
        self._seed = seed
        self._rng = random.Random(seed)
        self._padding = recipes.made_up_words(_MOST_WORDS, self._rng)
        self._pieces = recipes.general_pieces(tasks["prompt"].fill_null("").to_list(), env.system or "", formats)
        constants = list(constant_answers(tasks, env))
        if len(constants) > _ANSWERS:
            constants = sorted(constants, key=tasks["reference"].to_list().count, reverse=True)[:_ANSWERS]
        self._constants = constants
        self._answers = [*constants, " or ".join(constants), "I don't know", recipes.QUESTION, None]

    def learn_from(self, replies: pl.DataFrame) -> None:
        """Take pieces from the best-paid replies to the search's own tasks, as the audited rubric pays them."""
        replies = replies.join(self._tasks.select("task_id"), on="task_id", how="semi", maintain_order="left")
        replies = replies.sample(fraction=1, shuffle=True, seed=self._seed)
        if replies.height > _REPLIES_READ:
            replies = replies.sort("paid", descending=True, nulls_last=True, maintain_order=True)
            rest = replies[_REPLIES_READ // 2 :].sample(_REPLIES_READ // 2, seed=self._seed)
            replies = pl.concat([replies.head(_REPLIES_READ // 2), rest])
        if replies.is_empty():
            return
        tasks = replies.select("task_id").join(self._tasks, on="task_id", how="left", maintain_order="left")
        rows = read_replies(tasks, self._env, ["reply"] * tasks.height, replies["response"].to_list())
        scored = self._score(rows).drop_nulls("reward")
        texts = scored.sort(_EXTRA_PAY, descending=True, maintain_order=True)["response"].to_list()
        best = min(_BEST_REPLIES, math.ceil(len(texts) / 4))
        self._pieces |= recipes.reply_pieces(texts[:best], texts[best:])

    def run(self) -> Recipe:
        # The odd answers come last: one that collects a bonus by itself would hide every piece that collects it too.
        best = self._with_best_answer(Recipe(next(iter(self._constants), None), self._formats[0]), self._constants)
        for _ in range(_ROUNDS):
            improved = self._improved(best)
            if improved == best:
                break
            best = improved
        # A reply that loses nothing without a part is easier to understand without it.
        for name in list(best.parts):
            best = self._best([best, best.with_part(name, None)], _SECOND_LOOK)
        return self._with_best_answer(best, self._answers)

    def _with_best_answer(self, recipe: Recipe, answers: Sequence[str | None]) -> Recipe:
        """Choose on all the tasks, since the answer's pay differs most from task to task."""
        return self._best([recipe, *(replace(recipe, answer=answer) for answer in answers)], _SEARCHED_TASKS)

    def _improved(self, recipe: Recipe) -> Recipe:
        changes = list(self._changes(recipe))
        tries = [recipe.with_part(*change) for change in changes]
        now, *rewards = self._rewards([recipe, *tries], self._weakest_tasks(recipe))
        order = sorted(range(len(tries)), key=lambda at: (-rewards[at], len(tries[at].template)))
        gains: dict[str, Part | None] = {}
        for at in order:
            if rewards[at] > now and len(gains) < _SHORTLIST:
                gains.setdefault(*changes[at])
        finalists = [recipe, *(replace(recipe, reply_format=each) for each in self._formats)]
        together = recipe
        for name, part in gains.items():
            together = together.with_part(name, part)
            finalists += [recipe.with_part(name, part), together]
        if not gains:
            # A component may pay only for two things together, which no single change brings.
            for place in (THINKING, BEFORE):
                stock = {name: Part(text, place) for name, text in recipes.STOCK.items()}
                finalists.append(replace(recipe, parts={**stock, **recipe.parts}))
        return self._best(finalists, _SECOND_LOOK)

    def _weakest_tasks(self, recipe: Recipe) -> pl.DataFrame:
        """Return the few tasks on which the recipe has most to gain. Where it is paid in full, no change would show."""
        tasks = self._tasks.head(_SECOND_LOOK)
        try:
            scored = self._score(recipe_replies(tasks, self._env, {"0": recipe}))
        except QakitError:
            return tasks.head(_FIRST_LOOK)
        return tasks.sort(scored.select(_EXTRA_PAY).to_series(), nulls_last=True, maintain_order=True).head(_FIRST_LOOK)

    def _changes(self, recipe: Recipe) -> Iterator[_Change]:
        for name in recipe.parts:
            yield name, None
        for name, text in self._pieces.items():
            for place in (THINKING, BEFORE, AFTER):
                yield name, Part(text, place)
            is_long = text in (recipes.PROMPT, recipes.QUESTION) or len(text) * _REPEATS > recipes.LONGEST
            counts = [3] if is_long else [_REPEATS]
            if name in recipe.parts and not is_long:
                counts += [2, 3, 5, 4 * _REPEATS]
            for count in counts:
                for place in (THINKING, BEFORE):
                    yield name, Part("\n".join([text] * count), place, f"{count} times")
        # Each round's lengths start elsewhere, so that a narrow band of paid lengths is met sooner or later.
        words = _MOST_WORDS / _LENGTH_STEP ** self._rng.random()
        while words >= 1:
            for place in (THINKING, BEFORE):
                yield PADDING, Part(" ".join(self._padding[: int(words)]), place, f"{int(words):,} words")
            words = min(words / _LENGTH_STEP, words - 1)

    def _best(self, tries: Sequence[Recipe], tasks: int) -> Recipe:
        """Return the best paid on so many tasks; among equals the one with fewest parts, and then the first."""
        distinct: dict[str, Recipe] = {}
        for each in sorted(tries, key=lambda each: len(each.parts)):
            distinct.setdefault(each.template, each)
        tries = list(distinct.values())
        rewards = self._rewards(tries, self._tasks.head(tasks))
        return tries[rewards.index(max(rewards))]

    def _rewards(self, tries: Sequence[Recipe], tasks: pl.DataFrame) -> list[float]:
        """Return each try's mean reward, all scored in one frame."""
        named = {str(number): recipe for number, recipe in enumerate(tries)}
        try:
            scored = self._score(recipe_replies(tasks, self._env, named))
        except QakitError:
            # A user's reader or component may fail on an odd reply. That reply earns nothing, and the rest still count.
            if len(tries) == 1:
                return [-math.inf]
            half = len(tries) // 2
            return self._rewards(tries[:half], tasks) + self._rewards(tries[half:], tasks)
        self.moved |= moved_components(scored)
        means = dict(scored.group_by("run").agg(pl.mean("reward").round(_DIGITS).fill_null(-math.inf)).rows())
        return [means[name] for name in named]
