"""What a study's folder holds, summed up: the content of ``results.json``. Needs no torch.

Scores are not stored. Every run's detections are scored here, on the one stored copy of the
reported split and by one set of rules.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import msgspec

from mmdet_diou.annotations.forms import Detections
from mmdet_diou.config.code import current_code
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.evaluation import Comparison, compare, evaluate
from mmdet_diou.evaluation.protocols import OVERLAPS
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import WEIGHT, Plan, Row, Run, by_run
from mmdet_diou.study.summaries import Record, curves, identity, summary_of

RESULTS_VERSION = 1
MAIN_FIGURES = ("AP", "AP50", "AP75")
SIZE_FIGURES = ("APs", "APm", "APl")
_CAP_OPTION = "`ablate --max-detections`"


def figure_key(figure: str, overlap: str) -> str:
    """``AP75`` with IoU as the metric, and ``AP75_giou`` with GIoU."""
    return figure if overlap == "iou" else f"{figure}_{overlap}"


def load_study(path: str | Path) -> "Study":
    """The study in the ``--work-dir`` of ``ablate``, finished or not."""
    folder = StudyFolder(path)
    return Study(folder, folder.read_plan())


class Study:
    """The runs that had finished when this was made.

    Attributes:
        path: The study's folder.
        plan: Its rows, among other things.
        truth: The reported split.
    """

    def __init__(self, folder: StudyFolder, plan: Plan) -> None:
        self.folder, self.plan, self.path = folder, plan, folder.path
        self.truth, self._labels_were_edited = folder.read_truth(plan.truth)
        self._rules = {**msgspec.structs.asdict(plan.scoring), "cap_option": _CAP_OPTION}
        self._done = {
            (run.key, row.inference.key)
            for row in (*plan.trials, *plan.reported)
            for run in row.runs()
            if folder.has_result(run, row.inference)
        }

    def __repr__(self) -> str:
        return f"load_study({str(self.path)!r})"

    def row(self, name: str) -> Row:
        rows = {row.name: row for row in self.plan.rows}
        if name not in rows:
            raise UserError(f"The study has no row {name!r}. {suggest(name, rows)}")
        return rows[name]

    def finished(self, row: Row) -> list[Run]:
        return [run for run in row.runs() if (run.key, row.inference.key) in self._done]

    def run_folder(self, name: str, seed: int = 0) -> Path:
        """What ``predict``, ``test`` and ``export`` take."""
        return self.folder.run_dir(Run(self.row(name).training, seed))

    def detections(self, name: str, seed: int = 0) -> Detections:
        """Of the row ``name``, on :attr:`truth`."""
        row = self.row(name)
        return self.folder.read_detections(Run(row.training, seed), row.inference)

    def history(self, name: str, seed: int = 0) -> list[dict[str, float]]:
        """Each epoch's losses, and its AP unless that was on other labels or by other rules."""
        run = Run(self.row(name).training, seed)
        epochs = self.folder.read_history(run)
        if (self.folder.read_scored_by(run) or self.plan.first_scored_by) == self.plan.scored_by:
            return epochs
        return [{k: v for k, v in epoch.items() if k not in MAIN_FIGURES} for epoch in epochs]

    def needs_seed(self) -> list[Row]:
        """Under ``--seeds auto``, the rows for which one more seed may decide something."""
        labels = self._compared(errors=False).needs_seed if self.plan.max_seeds else []
        return [row for row in self.plan.rows if row.label in labels]

    @cached_property
    def results(self) -> Record:
        """The content of ``results.json``; docs/studies.md lists the keys."""
        plan = self.plan
        records = {row.name: self._records(row) for row in plan.rows}
        runs = [record for own in records.values() for record in own]
        judged = self._compared(errors=True).to_json()
        figures = [figure_key(key, overlap) for overlap in plan.metrics for key in MAIN_FIGURES]
        figures += [key for key in SIZE_FIGURES if any(run.get(key) is not None for run in runs)]
        summary = [
            {**summary_of(row, records[row.name], figures), "errors": own["errors"]}
            for row, own in zip(plan.rows, judged["rows"], strict=True)
        ]
        unfinished = self._unfinished()
        by_label = {row.label: row for row in plan.rows}
        trials = self._trials()
        return {
            "format_version": RESULTS_VERSION,
            "study": plan.name,
            "base": plan.base,
            "command": plan.command,
            "data": plan.data,
            **{key: judged[key] for key in ("split", "images", "protocol", "plus_one")},
            "max_detections": plan.scoring.max_detections,
            "baseline": plan.rows[0].training.loss,
            "seeds": list(range(max(row.seeds for row in plan.rows))),
            **{key: judged[key] for key in ("max_seeds", "margin", "confidence", "answer")},
            "best": judged["best"] and by_label[judged["best"]].name,
            "figures": figures,
            "verdict_on": figures[0],
            "notes": [*self._edits(), *judged["notes"], *plan.limits],
            "runs": runs,
            "failed": [run for run in unfinished if run["cause"]],
            "pending": [run for run in unfinished if not run["cause"]],
            "summary": summary,
            "comparisons": [
                {
                    **{key: value for key, value in each.items() if key != "name"},
                    **identity(by_label[each["name"]]),
                    "against": identity(by_label[each["against"]]),
                }
                for each in judged["comparisons"]
            ],
            "curves": curves(plan.rows, summary, figures[0]),
            "tuning": trials,
            "weight_sweep": [trial for trial in trials if list(trial["tuned"]) == [WEIGHT]],
            "nms_sweep": [self._swept(row) for row in plan.nms_sweep],
            "published": msgspec.to_builtins(plan.published),
        }

    def _compared(self, errors: bool) -> Comparison:
        """Each row against the baseline, and against the first row with its weights or its loss."""
        rows, baseline = self.plan.rows, self.plan.rows[0]
        pairs = [(row.label, baseline.label) for row in rows[1:]]
        same_weights = {}
        for row in rows:
            if (other := self.plan.first_with_weights_of(row)) is not row:
                same_weights[row.label] = other.label
            else:
                other = next(each for each in rows if each.training.loss == row.training.loss)
            if other is not row and other is not baseline:
                pairs.append((row.label, other.label))
        read = self.folder.read_detections
        return compare(
            self.truth,
            {
                row.label: {r.seed: partial(read, r, row.inference) for r in self.finished(row)}
                for row in rows
            },
            pairs=pairs,
            same_weights=same_weights,
            unfinished=[row.label for row in rows if len(self.finished(row)) < row.seeds],
            margin=self.plan.margin,
            max_seeds=self.plan.max_seeds,
            errors=errors,
            overlap=self.plan.metrics[0],
            **self._rules,
        )

    def _scores(self, row: Row, run: Run, overlaps: Sequence[str]) -> dict[str, Record]:
        found = self.folder.read_detections(run, row.inference)
        return {
            overlap: evaluate(self.truth, found, overlap=overlap, **self._rules).to_json()
            for overlap in overlaps
        }

    def _records(self, row: Row) -> list[Record]:
        records = []
        for run in self.finished(row):
            scores = self._scores(row, run, list(OVERLAPS))
            about = self.folder.read_record(run, row.inference) or {}
            about.pop("scores", None)  # format version 1 stored them
            by_giou = {figure_key(key, "giou"): scores["giou"][key] for key in MAIN_FIGURES}
            place = {"seed": run.seed, "folder": run.key}
            records.append({**identity(row), **place, **scores["iou"], **by_giou, **about})
        return records

    def _unfinished(self) -> list[Record]:
        return [
            {
                **identity(rows[0]),
                "seed": run.seed,
                "folder": run.key,
                "tuning": run.tuning,
                "cause": self.folder.read_failure(run),
            }
            for run, rows in (*by_run(self.plan.trials), *by_run(self.plan.reported))
            if any((run.key, row.inference.key) not in self._done for row in rows)
        ]

    def _trials(self) -> list[Record]:
        used = [(row.name, row.tuned) for row in self.plan.rows]
        return [
            {
                **identity(trial),
                "seeds": list(range(trial.seeds)),
                **(
                    validation_scores(self.folder, trial, self.plan.metrics[0])
                    or dict.fromkeys(MAIN_FIGURES)
                ),
                "chosen": (trial.name, trial.tuned) in used,
            }
            for trial in self.plan.trials
        ]

    def _swept(self, row: Row) -> Record:
        overlap, runs = self.plan.metrics[0], self.finished(row)
        scores = [self._scores(row, run, [overlap])[overlap] for run in runs]
        return {
            **identity(row),
            "iou_threshold": (row.inference.settings or {})["iou_threshold"],
            "seeds": list(range(row.seeds)),
            **(_means(scores) if len(runs) == row.seeds else dict.fromkeys(MAIN_FIGURES)),
        }

    def _edits(self) -> list[str]:
        """What no longer is as it was when the study last ran."""
        plan, again = self.plan, "`mmdet-diou ablate` again"
        now = current_code(plan.code, plan.code_folders)
        notes = [
            f"{name} has been edited since, and these scores are of the code as it was. Run "
            f"{again} to train what the edit bears on."
            for name, digest in now.items()
            if digest != plan.code[name]
        ]
        if self._labels_were_edited:
            notes.append(
                f"The annotations of {self.truth.split} have been edited since, and these scores "
                f"are on the labels as they were. Run {again} to score on the new ones."
            )
        return notes


def validation_scores(folder: StudyFolder, trial: Row, overlap: str) -> dict[str, float] | None:
    """``None`` unless every seed has a score, so that all values rest on the same seeds."""
    records = [folder.read_record(run, trial.inference) for run in trial.runs()]
    scores = [record["scores"][overlap] for record in records if record]
    return _means(scores) if len(scores) == len(records) else None


def _means(scores: Sequence[Record]) -> dict[str, float]:
    return {key: fmean(each[key] or 0.0 for each in scores) for key in MAIN_FIGURES}
