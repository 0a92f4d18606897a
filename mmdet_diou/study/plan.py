"""The rows of a study, and the runs behind them. The plan is stored, and the report reads it.

Whatever decides a run's weights is in its folder's name, and whatever decides its detections is in
their file's name. So a change gives new files, and undoing it finds the old ones.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from mmdet_diou.evaluation import DEFAULT_MARGIN

FORMAT_VERSION = 2
PLAIN_NMS = "plain"
OWN = "own"  # the config's box loss, or its NMS, untouched
WEIGHT = "weight"  # in --vary and --tune, a loss's loss_weight


def _file_name(label: str, content: list[Any], changes: dict[str, str | None]) -> str:
    named = [label, *content, changes] if changes else [label, *content]
    digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9._]+', '_', label)[:80]}-{digest[:8]}"


class Training(msgspec.Struct, frozen=True):
    """How a row's weights are trained."""

    loss: str
    settings: dict[str, Any]  # of the box loss, with a digest in place of a user's formula
    code: dict[str, str] = {}  # the user's modules that it runs, each with a digest
    changes: dict[str, str | None] = {}  # to the fingerprint of the study's setup

    @property
    def weight(self) -> float:
        return self.settings["loss_weight"]


class Inference(msgspec.Struct, frozen=True):
    """How a row's detections are made from those weights."""

    nms: str
    settings: dict[str, Any] | None  # of the NMS; None leaves the model as its config has it
    changes: dict[str, str | None] = {}

    @property
    def key(self) -> str:
        return _file_name(self.nms, [self.settings], self.changes)


class Run(msgspec.Struct, frozen=True):
    """One training. A tuning run trains and scores without the reported split."""

    training: Training
    seed: int
    tuning: bool = False

    @property
    def key(self) -> str:
        own = self.training
        label = f"{own.loss}_weight{own.weight:g}_seed{self.seed}"
        name = _file_name(label, [own.settings, own.code], own.changes)
        return f"{'tuning' if self.tuning else 'runs'}/{name}"


class Row(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # stable, and unique in its table: "ciou", "ciou+diou", "edge edge.gamma=0.5"
    label: str
    tex: str | None = None  # as the user gave it for this very row
    loss_label: str  # how `label` begins
    loss_tex: str | None = None
    colour: str | None = None
    variant: str | None = None  # its NMS, unless that is the config's
    training: Training
    inference: Inference
    seeds: int
    varied: dict[str, Any] = {}
    tuned: dict[str, Any] = {}
    tuning: bool = False

    def runs(self) -> list[Run]:
        return [Run(self.training, seed, self.tuning) for seed in range(self.seeds)]


def row_name(loss: str, nms: str | None = None, varied: Iterable[tuple[str, Any]] = ()) -> str:
    """``nms`` is ``None`` for the NMS that the config has."""
    return " ".join([f"{loss}+{nms}" if nms else loss, *(f"{k}={v}" for k, v in varied)])


def row_label(loss: str, nms: str | None = None, varied: Iterable[tuple[str, Any]] = ()) -> str:
    """``CIoU``, or ``CIoU (D)`` as the DIoU paper has it, or ``CIoU (weighted, lr=0.01)``."""
    details = ["D" if nms == "diou" else nms] if nms else []
    details += [f"{key}={value}" for key, value in varied]
    return f"{loss} ({', '.join(details)})" if details else loss


def run_label(run: Run, row: Row) -> str:
    """For a line of progress, or a failure."""
    values = {**row.varied, **row.tuned}
    said = "".join(f", {k}={v}" for k, v in values.items() if not k.endswith(WEIGHT))
    text = f"{run.training.loss}{said}, weight {run.training.weight:g}, seed {run.seed}"
    return f"{text} (sweep)" if run.tuning else text


class Scoring(msgspec.Struct, frozen=True):
    """Keywords of :func:`mmdet_diou.evaluation.evaluate`."""

    protocol: str | None = None
    plus_one: bool | None = None
    max_detections: int = 100


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What all runs share. Runs of different setups are never compared."""

    config: str  # resolved, without the box loss, the seed and the data's place
    data_notes: list[str] = []
    asked: dict[str, str] = {}  # the keys that the user set, which tell their changes from ours
    # As the folder began, in its parts. Format version 1 had only the digest `released_data`.
    fingerprint: dict[str, dict[str, str]] = {}
    released_data: str | None = None
    scoring: Scoring = Scoring()


class Tuning(msgspec.Struct, frozen=True):
    """Kept, so that a later call need not ask for it again."""

    values: dict[str, list[str]]  # to try for each key, as Python literals
    seeds: int
    losses: dict[str, str] = {}  # the name of each loss that a key begins with
    weights: dict[str, float] = {}  # from --weights, which "x3" multiplies


class Defaults(msgspec.Struct, frozen=True):
    """Our choices where the user made none. A folder keeps them, whatever later releases choose."""

    losses: list[str] = []
    weights: dict[str, float] = {}
    weights_follow: str | None = None  # the user's settings that the weights were derived from


class ReleasedCode(msgspec.Struct, frozen=True):
    """Format version 1 named a loss's runs after the bytes of its modules."""

    modules: dict[str, str]
    code: dict[str, str] | None = None  # today's digests for those bytes, once they were seen


class Published(msgspec.Struct, forbid_unknown_fields=True):
    """A paper's table, in percent: each of ``rows`` has one figure for each of ``columns``."""

    source: str
    reported_images: int  # tells the paper's test set from a user's own
    columns: list[str]
    rows: dict[str, list[float]]  # by the name of our row


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    base: str
    data: str | None
    command: str = ""
    threads: int
    processes: int = 1  # of one run
    rows: list[Row]  # the first is the baseline
    trials: list[Row] = []  # for --tune: each row again, with each value, on validation data
    nms_sweep: list[Row] = []
    max_seeds: int | None = None  # the cap of --seeds auto
    margin: float = DEFAULT_MARGIN
    metrics: list[str]
    scoring: Scoring
    scored_by: str = ""  # a digest of the reported labels and the rules
    first_scored_by: str = ""  # the same, when the folder began
    truth: str = ""  # a digest of the reported images and labels, which truth.npz repeats
    code: dict[str, str] = {}  # the user's modules as they were, for the report to notice an edit
    code_folders: list[str] = []
    limits: list[str] = []  # what in the config or the data holds AP down
    published: list[Published] = []
    setup: Setup
    tuning_setup: Setup | None = None
    tuning: Tuning | None = None
    defaults: Defaults = Defaults()
    released_code: dict[str, ReleasedCode] = {}

    @property
    def trained_rows(self) -> list[Row]:
        """The first row of each training. The others differ from these only after it."""
        return [row for row in self.rows if self.first_with_weights_of(row) is row]

    def first_with_weights_of(self, row: Row) -> Row:
        return next(each for each in self.rows if each.training == row.training)

    @property
    def reported(self) -> list[Row]:
        """All that is scored on the reported split."""
        return [*self.rows, *self.nms_sweep]


def by_run(rows: Iterable[Row]) -> list[tuple[Run, list[Row]]]:
    """Each run with its rows. Seed by seed, so that half a study holds whole comparisons."""
    found: dict[str, tuple[Run, list[Row]]] = {}
    for row in rows:
        for run in row.runs():
            found.setdefault(run.key, (run, []))[1].append(row)
    return sorted(found.values(), key=lambda pair: pair[0].seed)
