"""Which of several detectors is better, over training seeds and test images together."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.evaluation import sentences
from mmdet_diou.evaluation.evaluator import Evaluator
from mmdet_diou.evaluation.pairs import Judge, Pair, Row
from mmdet_diou.evaluation.resampling import Measured, Resampler
from mmdet_diou.evaluation.statistics import (
    ALPHA,
    DEFAULT_MARGIN,
    Rule,
    check_margin,
    mean_and_spread,
)

Run = Detections | Callable[[], Detections]
Runs = Run | Sequence[Run] | Mapping[Any, Run]

_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def compare(
    truth: Annotations,
    rows: Mapping[str, Runs],
    *,
    pairs: Sequence[tuple[str, str]] | None = None,
    same_weights: Mapping[str, str] | None = None,
    unfinished: Collection[str] = (),
    margin: float = DEFAULT_MARGIN,
    max_seeds: int | None = None,
    errors: bool = True,
    protocol: str | None = None,
    overlap: str = "iou",
    plus_one: bool | None = None,
    max_detections: int = 100,
    cap_option: str = "max_detections",
) -> "Comparison":
    """Judge each row's AP against the first row's, for new images of the same kind as ``truth``.

    Args:
        rows: Each row's runs, as a list or by seed. A run is ``Detections``, or a function that
            reads them, so that only one run is in memory at a time. Lists of one length are paired
            by position, and others not at all. Rows given by seed are compared on the seeds that
            they share, if they share any.
        pairs: All the planned comparisons, as ``(name, against)``.
        same_weights: For a row that differs from another only after training, such as by its NMS,
            the name of that other row.
        unfinished: Rows that lack some of their planned runs. They get no verdict, as the runs that
            survive are no fair sample.
        margin: The gap, as a fraction, within which two rows count as equivalent.
        max_seeds: The cap, if seeds are added as :attr:`Comparison.needs_seed` asks. Verdicts then
            allow for the repeated looks, so give the same cap whenever the rows are compared.
        errors: Whether to find each row's TIDE errors.

    The other arguments are those of :func:`evaluate`.
    """
    check_margin(margin)
    if max_seeds is not None and max_seeds < 2:
        raise UserError(f"The cap on seeds is {max_seeds}. It must be at least 2.")
    if not rows:
        raise UserError("There is nothing to compare: give at least two rows.")
    baseline, *others = rows
    pairs = [(name, baseline) for name in others] if pairs is None else list(pairs)
    same_weights = same_weights or {}
    for names in (*pairs, *same_weights.items(), unfinished):
        for name in names:
            if name not in rows:
                raise UserError(f"There is no row {name!r}. {suggest(name, rows)}")
    evaluator = Evaluator(truth, protocol, overlap, plus_one, max_detections)
    if not evaluator.scored_labels:
        raise UserError(f"The split {truth.split!r} has no object to find, so no AP to compare.")

    resampler = Resampler(evaluator)
    measured = {
        name: Row(
            {seed: _measure(resampler, name, run, errors) for seed, run in runs.items()},
            same_weights.get(name, name),
            name not in unfinished,
        )
        for name, runs in _by_seed(rows).items()
    }
    rule = Rule(len(pairs), margin, max_seeds)
    judge = Judge(resampler, measured, rule)
    cut = sum(run.detections_cut for row in measured.values() for run in row.runs.values())
    return Comparison(
        scoring={
            "protocol": evaluator.protocol,
            "overlap": overlap,
            "plus_one": evaluator.plus_one,
            "split": truth.split,
            "images": len(truth.image_ids),
        },
        rule=rule,
        rows=measured,
        pairs=[judge.pair(*names) for names in pairs],
        notes=(*_run_notes(measured), *evaluator.notes(cut, cap_option)),
    )


@dataclass(frozen=True, eq=False)
class Comparison:
    scoring: dict[str, Any]
    rule: Rule
    rows: dict[str, Row]
    pairs: list[Pair]
    notes: tuple[str, ...]

    @property
    def needs_seed(self) -> list[str]:
        """The rows to train once more, under ``max_seeds``. Empty when it is time to stop."""
        wanted = {name for pair in self.pairs for name in pair.needs_seed}
        return [name for name in self.rows if name in wanted]

    def to_json(self) -> dict[str, Any]:
        """Unrounded fractions; docs/comparing.md lists the keys."""
        baseline = next(iter(self.rows))
        best, answer = sentences.answer(baseline, self.pairs, self.rule)
        scores = [run.figures["AP"] for row in self.rows.values() for run in row.runs.values()]
        if scores and not any(scores):
            best, answer = None, sentences.NOTHING_FOUND
        return {
            **self.scoring,
            "baseline": baseline,
            "margin": self.rule.margin,
            "max_seeds": self.rule.max_seeds,
            "confidence": 1 - ALPHA,
            "answer": answer,
            "best": best,
            "needs_seed": self.needs_seed,
            "rows": [_summary(name, row) for name, row in self.rows.items()],
            "comparisons": [
                {**pair.to_json(self.rule), "sentence": sentences.outcome(pair, self.rule)}
                for pair in self.pairs
                if pair.ap.mean is not None
            ],
            "notes": list(self.notes),
        }


def _by_seed(rows: Mapping[str, Runs]) -> dict[str, Mapping[Hashable, Run]]:
    listed = {
        name: [runs] if isinstance(runs, Detections) or callable(runs) else list(runs)
        for name, runs in rows.items()
        if not isinstance(runs, Mapping)
    }
    is_paired = len({len(runs) for runs in listed.values() if runs}) <= 1
    by_seed: dict[str, Mapping[Hashable, Run]] = {}
    first = 0
    for name, runs in rows.items():
        by_seed[name] = runs if isinstance(runs, Mapping) else dict(enumerate(listed[name], first))
        first += 0 if is_paired else len(by_seed[name])
    return by_seed


def _measure(resampler: Resampler, name: str, run: Run, errors: bool) -> Measured:
    detections = run() if callable(run) else run
    if not isinstance(detections, Detections):
        raise UserError(
            f"A run of {name!r} is a {type(detections).__name__}, not Detections. "
            "For files, use compare_files or read_detections."
        )
    try:
        return resampler.measure(detections, errors)
    except UserError as error:
        raise UserError(f"In a run of {name!r}: {error}") from error


def _run_notes(rows: Mapping[str, Row]) -> list[str]:
    """Each note once, with the rows that it is about unless those are all."""
    about: dict[str, dict[str, None]] = {}
    most = max((run.images for row in rows.values() for run in row.runs.values()), default=0)
    for name, row in rows.items():
        runs = row.runs.values()
        notes = [note for run in runs for note in run.notes]
        fewest = min((run.images for run in runs), default=None)
        if fewest == 0:
            notes.append("A run has no detections.")
        elif fewest and 2 * fewest <= most:
            notes.append(
                f"A run has detections in only {fewest} images, and another in {most}. "
                "Check that both were made on this split."
            )
        if row.has_copies:
            notes.append("Some runs score exactly alike. Copies of one run are not further seeds.")
        for note in notes:
            about.setdefault(note, {})[name] = None
    return [
        note if len(names) == len(rows) else f"{', '.join(names)}: {note}"
        for note, names in about.items()
    ]


def _summary(name: str, row: Row) -> dict[str, Any]:
    runs = list(row.runs.values())
    summary: dict[str, Any] = {"name": name, "seeds": list(row.runs)}
    for figure in _FIGURES:
        scores = [score for run in runs if (score := run.figures[figure]) is not None]
        summary[figure] = mean_and_spread(scores) if scores else None
    summary["errors"] = None
    if errors := [run.errors for run in runs if run.errors]:
        summary["errors"] = {
            threshold: {kind: fmean(own[threshold][kind] for own in errors) for kind in costs}
            for threshold, costs in errors[0].items()
        }
    return summary
