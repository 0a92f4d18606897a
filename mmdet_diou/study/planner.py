"""From what was asked to the plan. All is checked here, before anything is written or trained."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.code import current_code, folders_of
from mmdet_diou.config.fingerprint import digest
from mmdet_diou.engine import limits
from mmdet_diou.engine.held_out import left_out_note
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.protocols import PROTOCOLS
from mmdet_diou.study import axes
from mmdet_diou.study.axes import Axis, Point
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.job import Job
from mmdet_diou.study.losses import Losses
from mmdet_diou.study.names import Loss
from mmdet_diou.study.options import config_options
from mmdet_diou.study.plan import (
    PLAIN_NMS,
    WEIGHT,
    Plan,
    Row,
    Run,
    Tuning,
    by_run,
    row_label,
    row_name,
    run_label,
)
from mmdet_diou.study.results import validation_scores
from mmdet_diou.study.rows import RowConfigs
from mmdet_diou.study.shared_config import SharedConfig, incomparable, own_metric
from mmdet_diou.study.spec import Spec

# Around YOLOv3's and SSD's 0.45, these are the thresholds of the DIoU paper's Figure 9.
NMS_SWEEP_OFFSETS = (-0.02, -0.01, 0.0, 0.01, 0.02, 0.03)
MAX_ROWS = 500  # counting each again for each value that it is tuned at
_MOST_DEFAULT_THREADS = 8


class Planner:
    """Holds the config of every run, for as long as the study is conducted.

    Args:
        processes: Of one run.
        cores: That the runs share.
    """

    def __init__(self, spec: Spec, processes: int = 1, cores: int = 1) -> None:
        self.spec, self.folder = spec, StudyFolder(spec.work_dir)
        self.folder.check_free(spec.data)
        earlier = self.earlier = self.folder.earlier_plan()
        if earlier and spec.threads not in (None, earlier.threads):
            raise incomparable(spec, f"--threads {earlier.threads}, not {spec.threads}.")
        if earlier and processes != earlier.processes:
            raise incomparable(spec, f"{earlier.processes} process(es) a run, not {processes}.")
        self._processes = processes
        self._released_code = dict(earlier.released_code) if earlier else {}
        self._options = config_options(spec)
        self._shared = SharedConfig(spec, self._options, earlier)
        self.cfg = self._shared.base.cfg
        self._reported = RowConfigs(spec, self._shared, self._released_code)
        self.truth = self._reported.truth
        if self.truth.ignored.all():
            raise UserError(
                f"The reported split, {self.truth.split}, has no object to find. Label it."
            )
        if spec.max_detections and not PROTOCOLS[self._shared.scoring.protocol or "coco"].is_coco:
            raise UserError("max_detections is the cap of the coco protocol. VOC's have none.")

        self._limits = [*self._shared.unscored, *limits.notes(self.cfg, self.truth)]
        reported = len(reported_truth(self.cfg).image_ids)
        if seen := reported - len(self.truth.image_ids):
            self._limits.append(f"{left_out_note(seen, reported)}.")
        kept = ["The study goes on with the config and the splits that it stored."]
        self.notes = [*self.cfg.data_notes, *kept * self._shared.is_stored, *self._limits]
        self._losses = Losses(spec, self._shared.today, earlier)
        self._varied = axes.read_axes(spec.vary, self._losses.spellings, "--vary")
        self._tuned, self._tuning = self._what_to_tune()
        axes.refuse_overlaps([*self._varied, *self._tuned], self._options)
        self._losses.refuse_unused_weights([*self._varied, *self._tuned])
        self._variants = self._losses.nms_variants(self.cfg)
        size = sum(
            axes.count([*self._varied, *self._tuned], name) * (1 + len(variants))
            for name, variants in self._variants.items()
        )
        if size > MAX_ROWS:
            raise UserError(f"That makes {size} rows, and the limit is {MAX_ROWS}. Vary less.")
        # Runs side by side use cores better than threads do, so threads get only those left over.
        runs = spec.first_seeds * sum(axes.count(self._varied, name) for name in self._variants)
        spare = min(max(1, cores // runs), _MOST_DEFAULT_THREADS)
        self.threads = (
            earlier.threads if earlier else spec.threads or self.cfg.get("threads") or spare
        )
        self.plan()

    def plan(self, seeds: Mapping[str, int] | None = None) -> Plan:
        """With the best values that tuning has found so far.

        Args:
            seeds: For a row that has its own weights, a number in place of the first seeds.
        """
        rows: list[Row] = []
        trials: list[Row] = []
        swept: list[Row] = []
        losses = self._losses.compared
        sweeps_nms = self.spec.sweep_nms or bool(self.earlier and self.earlier.nms_sweep)
        swept_loss = ([loss for loss in losses if self._variants[loss.name]] or losses)[-1]
        for loss in losses:
            # Rows that differ only after training share their runs, and so the first one's choice.
            leaders: dict[str, tuple[Point, int]] = {}
            for varied in self._points(self._varied, loss):
                for nms in [None, *self._variants[loss.name]]:
                    group = repr(self._that_train(varied))
                    led, count = leaders.get(group, (None, 0))
                    tuned = self._tune(loss, nms, varied, led, trials)
                    row = self._row(loss, nms, varied, tuned)
                    count = count or (seeds or {}).get(row.name, row.seeds)
                    leaders.setdefault(group, (tuned, count))
                    rows.append(replace(row, seeds=count))
                    if sweeps_nms and loss is swept_loss and not swept:
                        swept = self._nms_sweep(loss, varied, tuned, rows[-1])
        return self._plan_of(self._labelled(rows), trials, swept)

    def jobs(self, rows: Sequence[Row]) -> list[Job]:
        """For the runs of ``rows`` that lack a result."""
        jobs = []
        for run, own in by_run(rows):
            wanted = [row.inference for row in own]
            if missing := [each for each in wanted if not self.folder.has_result(run, each)]:
                label = run_label(run, own[0])
                jobs.append(
                    self._configs(run.tuning).job(self.folder, run, label, missing, self.threads)
                )
        return jobs

    def config_of(self, run: Run) -> Any:
        return self._configs(run.tuning).config_of(run, self.threads)

    def _configs(self, tuning: bool) -> RowConfigs:
        return self._for_tuning if tuning else self._reported

    @cached_property
    def _for_tuning(self) -> RowConfigs:
        shared = SharedConfig(self.spec, self._options, self.earlier, self._shared)
        return RowConfigs(self.spec, shared, self._released_code)

    def _what_to_tune(self) -> tuple[list[Axis], Tuning | None]:
        """A call that does not say goes on with what the folder was tuned for."""
        spec, losses, kept = self.spec, self._losses, self.earlier and self.earlier.tuning
        asked = spec.tune
        absent: dict[str, str] = {}  # the losses that were tuned then, and are left out now
        if asked is None and kept:
            losses.keep_weights_of(kept)
            asked = {key: list(map(ast.literal_eval, texts)) for key, texts in kept.values.items()}
            absent = kept.losses
        tuned = axes.read_axes(asked or {}, absent | losses.spellings, "--tune")
        owners = {axis.key.rpartition(".")[0]: axis.loss for axis in tuned if axis.loss}
        tuned = [axis for axis in tuned if axis.loss in (None, *losses.spellings.values())]
        if not tuned and (spec.tune_only or "tune_seeds" in spec.called_with):
            raise UserError(
                "--sweep-only and --sweep-seeds need values to try, such as "
                "`--sweep-weights x0.3,x1,x3` or `--tune KEY=A,B`."
            )
        values = {key: list(map(repr, each)) for key, each in (asked or {}).items()}
        seeds = spec.tune_seeds or (kept.seeds if kept and spec.tune is None else 1)
        return tuned, Tuning(values, seeds, owners, losses.call_weights) if values else None

    def _points(self, along: Sequence[Axis], loss: Loss) -> list[Point]:
        return axes.points(along, loss.name, self._losses.weight(loss))

    def _that_train(self, point: Point) -> Point:
        return [(axis, value) for axis, value in point if self._reported.trains(axis)]

    def _row(
        self, loss: Loss, nms: Any, varied: Point, tuned: Point, tuning: bool = False, **more: Any
    ) -> Row:
        with self._losses.explaining(loss):
            training, inference = self._configs(tuning).parts(
                loss, self._losses.weight(loss), nms, [*varied, *tuned], **more
            )
        variant = None if nms is None else inference.nms
        values = {axis.key: value for axis, value in varied}
        name = row_name(loss.name, variant, values.items())
        short = len({axis.short_key for axis, _ in varied}) == len(varied)
        said = [(axis.short_key if short else axis.key, value) for axis, value in varied]
        tex = self._losses.tex(loss)
        return Row(
            name=name,
            label=row_label(loss.label, variant, said),
            tex=self.spec.tex.get(name) if variant or varied else tex,
            loss_label=loss.label,
            loss_tex=tex,
            colour=loss.colour,
            variant=variant,
            training=training,
            inference=inference,
            seeds=self._tuning.seeds if tuning and self._tuning else self.spec.first_seeds,
            varied=values,
            tuned={WEIGHT if a.is_weight else a.key: value for a, value in tuned},
            tuning=tuning,
        )

    def _tune(
        self, loss: Loss, nms: Any, varied: Point, led: Point | None, trials: list[Row]
    ) -> Point:
        """The best values by validation AP, and none while none is known. Adds to ``trials``.

        Of equals, the smallest weight wins. A value at which any seed failed is never chosen.
        ``led`` is the choice of the row whose weights this one shares.
        """
        points = [point for point in self._points(self._tuned, loss) if point]
        if led is not None and all(self._that_train(point) == point for point in points):
            return led
        scored: list[tuple[tuple[float, float], Point]] = []
        for point in points:
            trials.append(trial := self._row(loss, nms, varied, point, tuning=True))
            scores = validation_scores(self.folder, trial, self._metrics[0])
            if scores and (led is None or self._that_train(point) == self._that_train(led)):
                scored.append(((scores["AP"], -trial.training.weight), point))
        return max(scored, key=lambda each: each[0])[1] if scored else led or []

    def _nms_sweep(self, loss: Loss, varied: Point, tuned: Point, row: Row) -> list[Row]:
        own = (row.inference.settings or {}).get("iou_threshold")
        thresholds = [round(own + offset, 6) for offset in NMS_SWEEP_OFFSETS] if own else []
        return [
            replace(self._row(loss, nms, varied, tuned, iou_threshold=each), seeds=row.seeds)
            for nms in (None if row.inference.nms == PLAIN_NMS else PLAIN_NMS, "diou")
            for each in thresholds
            if 0 < each < 1
        ]

    def _labelled(self, rows: list[Row]) -> list[Row]:
        """Sentences name rows by their labels, so no two may share one."""
        counts = Counter(row.label for row in rows)
        self._losses.check_tex([row.name for row in rows])
        return [replace(row, label=row.name) if counts[row.label] > 1 else row for row in rows]

    @cached_property
    def _metrics(self) -> list[str]:
        overlap = own_metric(self.cfg).get("overlap", "iou")
        return list(dict.fromkeys(self.spec.metrics or [overlap]))

    def _plan_of(self, rows: list[Row], trials: list[Row], swept: list[Row]) -> Plan:
        spec, earlier, now = self.spec, self.earlier, self._shared.base.fingerprint
        changed = {"options", "weights", "protocol", "plus_one", "max_detections"}
        is_as_shipped = not (spec.called_with & changed or self._varied or self._tuned)
        tuning_setup = earlier.tuning_setup if earlier else None
        modules = sorted(self._reported.modules)
        return Plan(
            name=spec.name,
            base=spec.base,
            data=str(spec.data) if spec.data else None,
            command=spec.command,
            threads=self.threads,
            processes=self._processes,
            rows=rows,
            trials=trials,
            nms_sweep=swept,
            max_seeds=spec.seed_cap,
            margin=spec.margin / 100,
            metrics=self._metrics,
            scoring=self._shared.scoring,
            scored_by=digest(now.scoring),
            first_scored_by=digest(self._shared.first.scoring),
            truth=digest([now.detecting["the reported images"], digest(now.scoring)]),
            code=current_code(modules),
            code_folders=folders_of(modules),
            limits=self._limits,
            published=[
                table
                for table in spec.published
                if is_as_shipped and table.reported_images == len(self.truth.image_ids)
            ],
            setup=self._shared.setup,
            tuning_setup=self._for_tuning.shared.setup if trials else tuning_setup,
            tuning=self._tuning,
            defaults=self._losses.defaults,
            released_code=self._released_code,
        )
