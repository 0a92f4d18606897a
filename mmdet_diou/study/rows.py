"""One row from its loss, its NMS and the values that it sets, with the configs that make it."""

from dataclasses import dataclass
from typing import Any

from mmdet_diou.config import edit, fitting
from mmdet_diou.config.check import check_components
from mmdet_diou.config.code import defining_modules, used_code
from mmdet_diou.config.load import custom_modules
from mmdet_diou.config.nested import at, walk
from mmdet_diou.engine import device
from mmdet_diou.engine.held_out import scored_truth
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import unset_measures
from mmdet_diou.study import names, release1
from mmdet_diou.study.axes import Axis, Point
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.job import Job, Pass
from mmdet_diou.study.names import Loss
from mmdet_diou.study.patches import between, patched
from mmdet_diou.study.plan import Inference, ReleasedCode, Run, Training
from mmdet_diou.study.shared_config import Checked, SharedConfig
from mmdet_diou.study.spec import Spec


@dataclass(frozen=True)
class _Trained:
    shared: Checked
    cfg: Any
    code: dict[str, str]


class RowConfigs:
    """Makes the parts of rows on one shared config, and remembers the configs behind them."""

    def __init__(
        self, spec: Spec, shared: SharedConfig, released_code: dict[str, ReleasedCode]
    ) -> None:
        self.shared, self._spec, self._released_code = shared, spec, released_code
        self.truth = scored_truth(shared.base.cfg)
        self.modules: set[str] = set()
        self._trained: dict[str, _Trained] = {}
        self._tested: dict[tuple[str, str], tuple[Any, dict[str, Any] | None]] = {}
        self._same_test_data: set[int] = set()

    def trains(self, axis: Axis) -> bool:
        """Whether another value calls for other weights, and not only for other detections."""
        if axis.option is not None:
            return True
        base = self.shared.base
        varied = [self._changed([(axis, value)]) for value in axis.values]
        trains = any(
            (each.fingerprint.training, each.code) != (base.fingerprint.training, base.code)
            for each in varied
        )
        detects = any(each.fingerprint.detecting != base.fingerprint.detecting for each in varied)
        if len(varied) > 1 and not (trains or detects):
            raise UserError(
                f"{axis.key} changes neither the training nor the detections of this config, so "
                "its rows would be the same. Name the key that the model or a loader reads."
            )
        return trains

    def parts(
        self, loss: Loss, weight: float, nms: Any, point: Point, **nms_changes: Any
    ) -> tuple[Training, Inference]:
        """``nms`` is as typed, or ``None`` for the config's."""
        of_config = [(axis, value) for axis, value in point if axis.option is None]
        options = {axis.option: value for axis, value in point if axis.option is not None}
        options = {"loss_weight": weight, **options}
        trained = self._changed([pair for pair in of_config if self.trains(pair[0])])
        tested = self._changed(of_config)
        cfg, settings = _with_loss(trained.cfg, loss, options)
        code = trained.code | self._add_imports(cfg, loss, settings)
        self.modules |= {*code, *filter(None, [loss.module])}

        stored = names.identity(settings)
        changes = _changes(self.shared.base.fingerprint.training, trained.fingerprint.training)
        if (stages := _stage_losses(cfg)) != [stored]:
            changes["the box losses"] = repr(stages)
        training = Training(loss.name, stored, self._as_named(loss.name, code), changes)
        key = Run(training, 0).key
        if key not in self._trained:
            if loss.is_registered_by_user or of_config or len(options) > 1:
                check_components(cfg)  # a typo is to stop the study now, not hours in
            self._trained[key] = _Trained(trained, cfg, code)

        nms = names.own_nms_name(tested.cfg) if nms is None else nms
        name, whole = (
            names.nms_name(nms, self._spec),
            names.nms_settings(nms, self._spec, tested.cfg),
        )
        whole = whole and {**whole, **nms_changes}
        first, now = self.shared.first, tested.fingerprint
        changes = _changes(first.detecting, now.detecting)
        if self.shared.is_for_tuning:  # its scores are stored with the detections
            labels = "the reported labels"
            changes |= _changes({labels: first.scoring[labels]}, {labels: now.scoring[labels]})
        inference = Inference(name, whole and names.identity(whole), changes)
        if (key, inference.key) not in self._tested:
            if whole and (name in self._spec.own_nms or of_config or unset_measures(whole)):
                whole = _checked_nms(tested.cfg, whole)
            self._tested[key, inference.key] = (tested, whole)
        return training, inference

    def config_of(self, run: Run, threads: int) -> Any:
        cfg = self._trained[Run(run.training, 0).key].cfg.copy()
        fitting.fill_measures(cfg)
        cfg.randomness.seed, cfg.threads = run.seed, threads
        return cfg

    def job(
        self, folder: StudyFolder, run: Run, label: str, wanted: list[Inference], threads: int
    ) -> Job:
        key, cfg = Run(run.training, 0).key, self.config_of(run, threads)
        trained, passes = self._trained[key], {}
        for inference in {each.key: each for each in wanted}.values():
            tested, nms = self._tested[key, inference.key]
            if id(tested) not in passes:
                passes[id(tested)] = Pass(patched(cfg, between(trained.shared.cfg, tested.cfg)), [])
            passes[id(tested)].variants.append((inference, nms))
        return Job(
            folder,
            run,
            label,
            cfg,
            list(passes.values()),
            trained.shared,
            trained.code,
            self.shared.scoring,
            device.asked(self._spec.device, cfg),
        )

    def _changed(self, point: Point) -> Checked:
        base = self.shared.base
        try:
            varied = self.shared.changed({axis.key: value for axis, value in point})
        except UserError as error:
            said = str(error).replace("--cfg-options", "--vary or --tune")
            hint = " A formula's option needs its loss in --losses." * ("has no key" in said)
            raise UserError(said + hint) from error
        if varied is not base and id(varied) not in self._same_test_data:
            truth = scored_truth(varied.cfg)
            if varied.fingerprint.scoring != base.fingerprint.scoring or any(
                getattr(truth, name) != getattr(self.truth, name)
                for name in ("image_paths", "classes")
            ):
                what = ", ".join(f"{axis.key}={value}" for axis, value in point)
                raise UserError(
                    f"{what} changes the test data, and rows are compared only on the same images "
                    "and labels. Make a study of its own for it."
                )
            self._same_test_data.add(id(varied))
        return varied

    def _add_imports(self, cfg: Any, loss: Loss, settings: dict[str, Any]) -> dict[str, str]:
        """Lets any process build ``cfg``, and returns the user's code behind its loss."""
        listed = custom_modules({"custom_imports": self._spec.custom_imports})
        listed = listed if loss.is_registered_by_user else []
        own = custom_modules(cfg)
        modules = list(dict.fromkeys([*own, *listed, *defining_modules(cfg.to_dict())]))
        if modules != own:
            known = {**self._spec.custom_imports, **(cfg.get("custom_imports") or {})}
            cfg.custom_imports = {**known, "imports": modules}
        return used_code(settings, listed)

    def _as_named(self, loss: str, code: dict[str, str]) -> dict[str, str]:
        """``code``, or what format version 1 made of the same code when it named these runs."""
        released = self._released_code.get(loss)
        if released and released.code is None and release1.is_unedited(released.modules):
            released = self._released_code[loss] = ReleasedCode(released.modules, code)
        return released.modules if released and released.code == code else code


def _with_loss(shared: Any, loss: Loss, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    cfg, own = shared.copy(), edit.own_box_loss(shared)
    settings = {**(loss.settings or own), **options}
    if loss.settings is not None or len(options) > 1:
        edit.set_box_loss(cfg, settings)
    elif settings != own:
        edit.scale_box_loss(cfg, settings["loss_weight"])
    return cfg, settings


def _checked_nms(shared: Any, nms: dict[str, Any]) -> dict[str, Any]:
    """With the options that its formula takes from the data."""
    cfg = shared.copy()
    holder = edit.nms_settings(cfg) or {}
    holder["nms"] = nms
    fitting.fill_measures(cfg)
    check_components(cfg)
    return dict(holder["nms"])


def _stage_losses(cfg: Any) -> list[dict[str, Any]]:
    """As the heads get them. Earlier stages, and a head's reduction, are not in the row's own."""
    shared = edit.without_box_loss(cfg)
    return [
        names.identity(part)
        for key, part in walk(cfg.model, "model.")
        if isinstance(part, dict) and edit.sets_box_loss(key) and part != at(shared, key)
    ]


def _changes(then: dict[str, str], now: dict[str, str]) -> dict[str, str | None]:
    return {key: now.get(key) for key in sorted(then | now) if then.get(key) != now.get(key)}
