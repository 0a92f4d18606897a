"""Outcomes in plain words, for the command line and the report alike."""

from collections.abc import Sequence

from mmdet_diou.evaluation.pairs import IMAGES, SEEDS, Gap, Pair
from mmdet_diou.evaluation.statistics import (
    ALPHA,
    BETTER,
    EQUIVALENT,
    LEAST_IMAGES,
    WITHIN_NOISE,
    WORSE,
    Rule,
)

NOTHING_FOUND = "No run finds any object, so there is nothing to choose by."
_ONE_RUN = (
    "With one run a side, this judges these trained models alone: training noise is not covered."
)


def points(fraction: float, sign: str = "+") -> str:
    """In percentage points, with more decimals where two would hide which side of 0 it is on."""
    decimals = next((n for n in range(2, 6) if round(100 * fraction, n)), 2)
    return f"{100 * fraction + 0.0:{sign}.{decimals}f}"


def outcome(pair: Pair, rule: Rule) -> str:
    """One comparison: the verdict, how sure it is, and what would decide it if nothing has."""
    name, against, verdict = pair.name, pair.against, pair.ap.verdict
    if verdict is None:
        return f"{name} against {against} has no verdict until all their runs are finished."
    margin = _margin(rule)
    claim = {
        BETTER: f"{name} is better than {against}",
        WORSE: f"{name} is worse than {against}",
        EQUIVALENT: f"{name} is equivalent to {against}, to within {margin}",
        WITHIN_NOISE: f"{name} and {against} are within noise of each other",
    }[verdict]
    parts = [f"{claim}: {_evidence(pair.ap, 'AP')}.", _if_slight(pair, rule)]
    if verdict == WITHIN_NOISE:
        parts.append(_way_forward([pair], rule))
    return " ".join(filter(None, [*parts, _fit(pair)]))


def answer(baseline: str, pairs: Sequence[Pair], rule: Rule) -> tuple[str | None, str]:
    """The row to use, if the evidence names one, and a few sentences that lead with it."""
    main = [pair for pair in pairs if pair.against == baseline]
    judged = [pair for pair in main if pair.ap.verdict]
    if not main:
        return None, f"No row is compared with {baseline}."
    if not judged:
        return None, "There is no verdict yet, as runs are unfinished."
    better, worse, equivalent, undecided = (
        [pair for pair in judged if pair.ap.verdict == verdict]
        for verdict in (BETTER, WORSE, EQUIVALENT, WITHIN_NOISE)
    )
    waiting = [pair for pair in main if not pair.ap.verdict]
    best = None
    if better:
        winner = max(better, key=lambda pair: pair.ap.mean or 0)
        best, parts = winner.name, _recommendation(winner, better, pairs, rule)
    else:
        if undecided:
            lead = f"Stay with {baseline} for now: no row beats it with {1 - ALPHA:.0%} confidence."
            parts = [lead, _are(undecided, "within noise of it"), _way_forward(undecided, rule)]
        elif waiting:
            parts = [f"No finished row beats {baseline}."]
        else:
            best, parts = baseline, [f"Keep {baseline}, with {1 - ALPHA:.0%} confidence."]
        parts.append(_are(equivalent, f"equivalent to {baseline}, to within {_margin(rule)}"))
        parts.append(_are(worse, f"worse than {baseline}"))
        if closer := [pair for pair in judged if pair.localisation.verdict == BETTER]:
            parts.append(f"Boxes do fit better with {_listed(closer)}.")
    parts.append(_are(waiting, "unfinished"))
    if any(pair.covers == IMAGES for pair in judged):
        parts.append(_ONE_RUN)
    return best, " ".join(filter(None, parts))


def _recommendation(
    winner: Pair, better: list[Pair], pairs: Sequence[Pair], rule: Rule
) -> list[str]:
    name, baseline = winner.name, winner.against
    parts = [
        f"Use {name}: it beats {baseline} by {_evidence(winner.ap, 'AP', '')}.",
        _if_slight(winner, rule),
        _fit(winner),
    ]
    # A winner that is also compared with another row, as an NMS row is with its plain one.
    further = [p for p in pairs if p.name == name and p.against != baseline and p.ap.verdict]
    parts += [f"Against {pair.against} it is {pair.ap.verdict}." for pair in further]
    tested = {name, *(pair.against for pair in further)}
    if rivals := [pair for pair in better if pair.name not in tested]:
        parts.append(_are(rivals, f"also better than {baseline}, and may be as good as {name}"))
    return parts


def _way_forward(undecided: list[Pair], rule: Rule) -> str:
    if any(pair.detectable is None for pair in undecided):
        return f"A verdict needs at least {LEAST_IMAGES} test images with objects."
    unseen = max(pair.detectable or 0 for pair in undecided)
    limit = f"A gap under about {points(unseen, '')} AP could well have been missed."
    by_seeds = [pair for pair in undecided if pair.remedy == SEEDS]
    if not by_seeds:
        if all(pair.covers == IMAGES for pair in undecided):
            return f"{limit} More test images would help."
        return f"{limit} Only more test images would help, not more seeds."
    advice = "More seeds would help"
    if rule.max_seeds and not any(pair.needs_seed for pair in by_seeds):
        advice = f"It would take more seeds than the cap of {rule.max_seeds}"
    if len(by_seeds) < len(undecided):
        advice += f" for {_listed(by_seeds)}; for the rest, only more test images would help"
    return f"{limit} {advice}."


def _evidence(gap: Gap, unit: str, sign: str = "+") -> str:
    text = f"{points(gap.mean or 0, sign)} {unit}"
    if not (gap.interval and gap.noise):
        return text
    low, high = (points(end, sign) for end in gap.interval)
    return f"{text} ({1 - ALPHA:.0%} interval {low} to {high})"


def _if_slight(pair: Pair, rule: Rule) -> str:
    is_slight = pair.ap.interval and max(map(abs, pair.ap.interval)) < rule.margin
    if is_slight and pair.ap.verdict in (BETTER, WORSE):
        return f"The gap is real, but under the margin of {_margin(rule)}."
    return ""


def _fit(pair: Pair) -> str:
    if pair.localisation.verdict not in (BETTER, WORSE):
        return ""
    evidence = _evidence(pair.localisation, "points of overlap")
    return f"The boxes of {pair.name} fit {pair.localisation.verdict}: {evidence}."


def _margin(rule: Rule) -> str:
    return f"{100 * rule.margin:g} AP"


def _are(pairs: list[Pair], what: str) -> str:
    return f"{_listed(pairs)} {'are' if len(pairs) > 1 else 'is'} {what}." if pairs else ""


def _listed(pairs: list[Pair]) -> str:
    *others, last = (pair.name for pair in pairs)
    return f"{', '.join(others)} and {last}" if others else last
