"""What a report says of the stored profiles."""

from collections.abc import Sequence

from workbench.history.exchange.bundle import Bundle
from workbench.profiling.profile import Profile, Section
from workbench.profiling.record import newest_of, parse_profiles, without_superseded
from workbench.reports.answers import Answer

METHOD = (
    "Nsight Compute read these counters, with the clocks left alone. A share of time is an estimate, and a "
    "time under the profiler ranks nothing."
)


def profile_sections(bundle: Bundle, answers: Sequence[Answer]) -> list[Section]:
    """Each winner's, costliest first, and what it changed from the default config. Then the others."""
    records = without_superseded(list(parse_profiles(bundle.profiles).values()))
    sections, winners = [], []
    for answer in sorted(answers, key=lambda each: -each.cost) if records else ():
        if answer.best and (winner := newest_of(records, answer.best)) and winner not in winners:
            winners.append(winner)
            sections += Profile([winner]).sections
            defaults = (newest_of(records, row) for row in answer.rows if row["is_default"])
            if (default := next(filter(None, defaults), winner)) is not winner:
                sections += Profile([default]).compare(Profile([winner])).sections
    return sections + Profile([each for each in reversed(records) if each not in winners]).sections
