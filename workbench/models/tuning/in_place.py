"""Tries close choices again inside the whole model.

A part's time alone leaves out its neighbours. Inductor may fuse it with them, they may leave its input in the
cache, and one of our kernels starts while the one before it drains.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error
from workbench.models.running.operator import Substitution
from workbench.models.tuning.contest import Contest
from workbench.models.tuning.example import Example
from workbench.models.tuning.lineups import Lineup, Lineups
from workbench.models.tuning.stopwatch import Stopwatch
from workbench.plans.choosing import Decision

_CLOSE = 1.15  # a race alone that was won by less may go the other way in place
_LEAST_SHARE = 0.04  # of the parts' time. A smaller part's configs differ by less than a model's noise


@dataclass
class InPlace:
    lineups: Lineups
    stopwatch: Stopwatch
    example: Example
    contests: Sequence[Contest]  # whose winners have passed their check and their race
    may_try: Callable[[str], bool]  # told what is next, it says whether there is time

    def improved(self, lineup: Lineup) -> Lineup:
        narrow_losers = [each for each in self.contests if 1 / _CLOSE < each.gain <= 1]
        narrow_winners = [each for each in self.contests if 1 < each.gain < _CLOSE]
        lineup = self._moved(lineup, narrow_losers, "the narrow losers", is_to_ours=True)
        lineup = self._with_runners_up(lineup)
        fusable = [each for each in self.contests if each.is_fusable]
        lineup = self._moved(lineup, fusable, "PyTorch's norms and pools", is_to_ours=False)
        return self._moved(lineup, narrow_winners, "only the clear winners", is_to_ours=False)

    def _moved(self, lineup: Lineup, group: Sequence[Contest], name: str, *, is_to_ours: bool) -> Lineup:
        """With the group on the other side, if the model is then faster."""
        moving = {each.key: each for each in group if (each.key in lineup.decisions) != is_to_ours}
        decisions = {key: each for key, each in lineup.decisions.items() if key not in moving}
        decisions |= {key: each.winner for key, each in moving.items() if is_to_ours and each.winner}
        if not moving or not decisions or not self.may_try(name):
            return lineup
        with contextlib.suppress(Error):
            other = self.lineups.build(decisions)
            if self.stopwatch.challenge(
                [self.lineups.model(lineup), self.lineups.model(other)], self.example
            ):
                for contest in moving.values():
                    contest.overrule(is_ours=is_to_ours)
                return other
        return lineup

    def _with_runners_up(self, lineup: Lineup) -> Lineup:
        """Each large part in turn. Only the outcome is compiled."""
        least_us = _LEAST_SHARE * sum(each.model_us for each in self.contests)
        large = [each for each in self.contests if each.model_us >= least_us and each.key in lineup.decisions]
        changes: dict[str, Decision] = {}
        with contextlib.suppress(Error):
            for contest in sorted(large, key=lambda each: -each.model_us):
                if contest.runners_up and self.may_try(f"the runners-up of {contest.record.layers[0]}"):
                    tried = [changes, *(changes | {contest.key: each} for each in contest.runners_up)]
                    models = [self._substituted(lineup, each) for each in tried]
                    changes = tried[self.stopwatch.challenge(models, self.example)]
            if changes:
                lineup = self.lineups.build({**lineup.decisions, **changes})
                for contest in (each for each in large if each.key in changes):
                    contest.adopt(changes[contest.key], self.stopwatch)
        return lineup

    def _substituted(self, lineup: Lineup, changes: Mapping[str, Decision]) -> Callable[..., Any]:
        model = self.lineups.model(lineup)
        substitution = Substitution([(lineup.decisions[key], other) for key, other in changes.items()])

        def call(*args: Any, **kwargs: Any) -> Any:
            with substitution:
                return model(*args, **kwargs)

        return call
