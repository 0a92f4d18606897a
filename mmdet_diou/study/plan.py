"""What a study consists of. The plan is saved in the study's folder, and the report reads it."""

import hashlib
import json
import re
from typing import Any

import msgspec

FORMAT_VERSION = 1
PLAIN_NMS = "plain"


def _file_name(label: str, *content: Any) -> str:
    """A readable name that changes with ``content``, so that unlike results never share a file."""
    digest = hashlib.sha256(json.dumps([label, *content], sort_keys=True).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9._]+', '_', label)[:80]}-{digest[:8]}"


class Loss(msgspec.Struct, frozen=True):
    name: str
    config: dict[str, Any]  # the whole `loss_bbox`
    modules: dict[str, str] = {}  # the user's, each with a digest of its source

    @property
    def weight(self) -> float:
        return self.config["loss_weight"]

    def weighted(self, weight: float) -> "Loss":
        return Loss(self.name, {**self.config, "loss_weight": float(weight)}, self.modules)


class Nms(msgspec.Struct, frozen=True):
    name: str
    config: dict[str, Any]  # the whole `nms`

    @property
    def key(self) -> str:
        return _file_name(self.name, self.config)


class Run(msgspec.Struct, frozen=True):
    """One training. A tuning run trains and scores without the reported split."""

    loss: Loss
    seed: int
    tuning: bool = False

    @property
    def key(self) -> str:
        label = f"{self.loss.name}_weight{self.loss.weight:g}_seed{self.seed}"
        name = _file_name(label, self.loss.config, self.loss.modules)
        return f"{'tuning' if self.tuning else 'runs'}/{name}"

    def __str__(self) -> str:
        text = f"{self.loss.name}, weight {self.loss.weight:g}, seed {self.seed}"
        return f"{text} (sweep)" if self.tuning else text


class Setup(msgspec.Struct, frozen=True):
    """What all runs in a folder share. Runs of different setups are never compared."""

    config: str  # resolved, without the box loss, the seed and the data's location
    data: str  # fingerprint


class Published(msgspec.Struct, forbid_unknown_fields=True):
    """A paper's table, in percent: each of ``rows`` has one figure for each of ``columns``."""

    source: str
    reported_images: int  # tells the paper's test set from a user's own
    columns: list[str]
    rows: dict[str, list[float]]  # by "<loss>" or "<loss>+<nms>"


class Plan(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    base: str
    data: str | None
    data_notes: list[str] = []
    command: str = ""
    setup: Setup
    tuning_setup: Setup | None = None
    threads: int
    processes: int = 1  # of one run
    losses: list[Loss]  # the first is the baseline
    seeds: list[int]
    plain_nms: Nms
    nms: list[Nms]  # a further row for each of `nms_losses`
    nms_losses: list[str]
    nms_sweep: list[Nms] = []
    weight_sweep: list[Run] = []
    metrics: list[str]
    published: list[Published] = []

    def runs(self) -> list[Run]:
        """Seed by seed, so that a study that is half done already holds whole comparisons."""
        return [Run(loss, seed) for seed in self.seeds for loss in self.losses]

    def rows(self) -> list[tuple[Loss, Nms]]:
        return [(loss, nms) for loss in self.losses for nms in self._row_variants(loss)]

    def variants(self, run: Run) -> list[Nms]:
        """Every NMS under which ``run`` is scored."""
        if run.tuning:
            return [self.plain_nms]
        swept = self.nms_sweep if run.loss == self.swept_loss else []
        return [*self._row_variants(run.loss), *swept]

    @property
    def swept_loss(self) -> Loss:
        """The loss whose runs the NMS threshold is swept on."""
        with_rows = [loss for loss in self.losses if loss.name in self.nms_losses]
        return (with_rows or self.losses)[-1]

    def _row_variants(self, loss: Loss) -> list[Nms]:
        return [self.plain_nms, *(self.nms if loss.name in self.nms_losses else [])]
