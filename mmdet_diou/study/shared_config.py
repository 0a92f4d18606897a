"""The config that all runs share: today's, or the stored one where only our defaults have moved."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from mmdet_diou.config import edit, loaders
from mmdet_diou.config.find import shipped
from mmdet_diou.config.fingerprint import Fingerprint, changes, data_fingerprint, fingerprint
from mmdet_diou.config.load import load_config, parse_options, parse_stored
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine.released import with_stored_splits
from mmdet_diou.errors import UserError
from mmdet_diou.study import release1
from mmdet_diou.study.patches import ABSENT, between, patched, place_of, value_at
from mmdet_diou.study.plan import Plan, Scoring, Setup
from mmdet_diou.study.spec import Spec

_CODE = "the code of "
_IMAGES = "the reported images"
_TRAINING_DATA = ("the training images", "the training labels")
_PRESETS = "_base_"
# How the keys begin, and names inside them, that a user may change in a stored config.
_APART_FROM_TRAINING = (
    *("test_", "val_", "model.test_cfg", "default_hooks", "log_", "visualizer"),
    *("box_loss_weights", "custom_imports", "device", "env_cfg", "threads"),
)
_FREE_NAMES = frozenset({"ann_file", "data_prefix", "data_root", "num_workers", "val_interval"})
_CHANGES_IN_A_MESSAGE = 12
_PROTOCOL_OF = {metric: protocol for protocol, metric in loaders.METRIC_FOR.items()}


@dataclass(frozen=True)
class Checked:
    """A config, still with its own box loss, and what it was found to stand for."""

    cfg: Any
    fingerprint: Fingerprint  # without the box loss, the seed and `code`
    code: dict[str, str]  # the user's modules that train, whose edit gives new runs


def checked(cfg: Any) -> Checked:
    whole = fingerprint(_without_loss_and_seed(cfg))
    code = {key: value for key, value in whole.training.items() if key.startswith(_CODE)}
    training = {key: value for key, value in whole.training.items() if key not in code}
    modules = {key.removeprefix(_CODE): value for key, value in code.items()}
    return Checked(cfg, replace(whole, training=training), modules)


def own_metric(cfg: Any, stage: str = "test") -> Any:
    metrics = loaders.listed_metrics(cfg[f"{stage}_evaluator"])
    return next(metric for metric in metrics if metric.get("type") in loaders.METRICS)


class SharedConfig:
    """Of the reported runs or, given those as ``reported``, of the tuning runs.

    Raises:
        UserError: If the runs of ``earlier`` could not be compared with new ones.
    """

    def __init__(
        self,
        spec: Spec,
        options: Mapping[str, Any],
        earlier: Plan | None,
        reported: "SharedConfig | None" = None,
    ) -> None:
        self._spec, self._options, self.is_for_tuning = spec, options, reported is not None
        self.today = resolve(spec.base, spec.data, options, tuning=self.is_for_tuning)
        self._written = load_config(spec.base, options)
        fresh = checked(reported._carried_over(self.today) if reported else self.today)
        stored = earlier and (earlier.tuning_setup if reported else earlier.setup)
        self._chosen, self.first = fresh, fresh.fingerprint
        self.is_stored = False
        self.unscored: list[str] = []  # a note on classes that came after the stored config
        if earlier and stored:
            self._go_on_with(earlier, stored, fresh)

        asked = {key: getattr(spec, key) for key in Scoring.__struct_fields__}
        rules = {
            key: value
            for key, value in asked.items()
            if value is not None and f"test_evaluator.{key}" not in options
        }
        if reported and stored and stored.fingerprint:
            # What was chosen stays chosen: other rules for the report must not train anything.
            rules = msgspec.structs.asdict(stored.scoring)
        self._rules = rules
        self.base = self._scored(self._chosen.cfg) if rules else self._chosen
        metric = own_metric(self.base.cfg)
        own = {key: metric[key] for key in asked if metric.get(key) is not None}
        self.scoring = replace(Scoring(_PROTOCOL_OF[metric["type"]]), **own)
        self.setup = Setup(
            config=self._as_text(self._chosen.cfg),
            data_notes=list(self._chosen.cfg.data_notes),
            asked=self._asked(),
            fingerprint=msgspec.to_builtins(self.first),
            scoring=self.scoring,
        )
        self._changed: dict[str, Checked] = {repr({}): self.base}

    def changed(self, keys: Mapping[str, Any]) -> Checked:
        """With ``keys`` set as ``--cfg-options`` would, and all that follows from them."""
        if (name := repr(dict(keys))) not in self._changed:
            spec = self._spec
            today = resolve(
                spec.base, spec.data, {**self._options, **keys}, tuning=self.is_for_tuning
            )
            self._changed[name] = self._scored(self._carried_over(today, keys))
        return self._changed[name]

    def _carried_over(self, today: Any, keys: Mapping[str, Any] | None = None) -> Any:
        """The shared config, changed as ``today`` is against today's shared config."""
        if self._chosen.cfg is self.today:
            return today
        typed = {place: value_at(today, place) for place in map(place_of, keys or ())}
        typed = {place: value for place, value in typed.items() if value is not ABSENT}
        cfg = patched(self._chosen.cfg, between(self.today, today) | typed)
        kept = self._chosen.cfg
        has_stored_splits = with_stored_splits(kept).to_dict() == kept.to_dict()
        return with_stored_splits(cfg) if has_stored_splits else cfg

    def _scored(self, cfg: Any) -> Checked:
        cfg = cfg.copy()
        # Where validation chooses a checkpoint, its rules are part of the training.
        chooses = any(key.startswith("val_evaluator") for key in self.first.training)
        for stage in ("test",) if chooses or not cfg.get("val_evaluator") else ("val", "test"):
            metric = own_metric(cfg, stage)
            for key, value in self._rules.items():
                metric.pop(key, None)
                if value != getattr(Scoring(), key):
                    metric[key] = value
        return checked(cfg)

    def _go_on_with(self, earlier: Plan, setup: Setup, fresh: Checked) -> None:
        if setup.released_data is None:
            self.first = msgspec.convert(setup.fingerprint, Fingerprint)
        else:
            released = self._stored(earlier, setup)
            if data_fingerprint(released) != setup.released_data:
                raise self._refusal(["the images or annotations changed"])
            self.first = checked(released).fingerprint
        first = self.first
        unlike = changes(first.training, fresh.fingerprint.training)
        if not unlike and not changes(first.detecting, fresh.fingerprint.detecting):
            return
        keys = self._changed_by_user(earlier, setup)
        if keys is not None and (kept := self._stored_with(keys, earlier, setup)):
            by_user = changes(first.training, kept.fingerprint.training)
            if not by_user and all(map(_acts_alone, keys)) and _has_same_data(first, kept, fresh):
                self._chosen, self.is_stored = kept, True
                self.unscored = _new_classes(kept.cfg, fresh.cfg)
                return
            unlike = unlike and (by_user or unlike)
        if unlike:
            raise self._refusal(unlike)

    def _stored(self, earlier: Plan, setup: Setup) -> Any:
        data = str(self._spec.data or earlier.data)
        cfg = parse_stored(setup.config.replace("'DIR'", repr(data)))
        cfg.data_notes = setup.data_notes
        return cfg if setup.released_data is None else with_stored_splits(cfg)

    def _changed_by_user(self, earlier: Plan, setup: Setup) -> list[str] | None:
        """The keys that they have set otherwise since; ``None`` if it is another config."""
        then, now = setup.asked, self._asked()
        if setup.released_data is not None:
            then = self._asked_of_release(earlier, setup, now)
        if then.get(_PRESETS) != now[_PRESETS] or bool(earlier.data) != bool(self._spec.data):
            return None
        return [key for key in then | now if then.get(key) != now.get(key)]

    def _stored_with(self, keys: list[str], earlier: Plan, setup: Setup) -> Checked | None:
        """The stored config, with today's values of ``keys`` and today's own box loss."""
        today = self.today
        patch = {place: value_at(today, place) for place in map(place_of, keys)}
        with suppress(UserError):  # the data may no longer have what the stored config names
            cfg = edit.without_box_loss(patched(self._stored(earlier, setup), patch))
            cfg = patched(cfg, between(edit.without_box_loss(today), today))
            return checked(cfg if setup.released_data is None else with_stored_splits(cfg))
        return None

    def _asked(self) -> dict[str, str]:
        written = self._written
        keys = written.user_keys if written.presets else _leaf_keys(written.to_dict())
        values = {key: _plain(value_at(written, place_of(key))) for key in sorted(keys)}
        return {**values, _PRESETS: repr(list(written.presets))}

    def _asked_of_release(self, earlier: Plan, setup: Setup, now: dict[str, str]) -> dict[str, str]:
        """That release stored only its command. Of what a file sets now, a key counts as changed
        where resolving leaves its value, and the stored config has another."""
        spec, stored = self._spec, parse_stored(setup.config)
        typed = parse_options(release1.typed_after("--cfg-options", earlier.command))
        in_call = spec.options.keys() - spec.file.options.keys()
        in_call = in_call if earlier.command.startswith("mmdet-diou ablate") else set()
        then = {
            key: value
            for key, value in now.items()
            if key not in in_call
            and (
                value in (repr("auto"), _plain(value_at(stored, place_of(key))))
                or value != _plain(value_at(self.today, place_of(key)))
            )
        }
        bases = {earlier.base, spec.base}
        if len(bases) > 1 and not bases.isdisjoint(shipped("config")):
            del then[_PRESETS]
        return then | {key: _plain(value) for key, value in typed.items()}

    def _as_text(self, cfg: Any) -> str:
        shared = _without_loss_and_seed(cfg)
        shared.pop("data_notes")
        # The fingerprint says what the data is, so its folder may move.
        data = self._spec.data
        return shared.pretty_text.replace(repr(str(data)), "'DIR'") if data else shared.pretty_text

    def _refusal(self, found: list[str]) -> UserError:
        lines = "".join(f"\n  {line}" for line in found[:_CHANGES_IN_A_MESSAGE])
        return incomparable(self._spec, f"another config or other data:{lines}")


def _acts_alone(key: str) -> bool:
    """Whether resolving a config draws no consequence for training from ``key``."""
    is_free = not _FREE_NAMES.isdisjoint(key.split("."))
    return is_free or key.startswith(_APART_FROM_TRAINING) or edit.sets_box_loss(key)


def _has_same_data(first: Fingerprint, kept: Checked, fresh: Checked) -> bool:
    """Other reported images may be among those that the stored splits train on. And the stored
    classes would hide a new one among the training labels."""
    now = fresh.fingerprint.training
    images, labels = (now[key] == first.training[key] for key in _TRAINING_DATA)
    return kept.fingerprint.detecting[_IMAGES] == first.detecting[_IMAGES] and (
        labels or not images
    )


def _new_classes(kept: Any, fresh: Any) -> list[str]:
    then, now = (loaders.stage_parts(cfg)["test"][0].get("classes") or () for cfg in (kept, fresh))
    return [
        f"The class {name!r} came after the study began, and is not scored."
        for name in now
        if name not in then
    ]


def incomparable(spec: Spec, made_with: str) -> UserError:
    return UserError(
        f"The runs in {spec.work_dir} were made with {made_with}\nThey cannot be compared with "
        "new ones. Undo the change to go on with them, or give another --work-dir."
    )


def _without_loss_and_seed(cfg: Any) -> Any:
    shared = edit.without_box_loss(cfg)
    shared.randomness.seed = 0
    return shared


def _leaf_keys(node: Mapping[str, Any], path: str = "") -> Iterator[str]:
    for key, value in node.items():
        if isinstance(value, Mapping) and value:
            yield from _leaf_keys(value, f"{path}{key}.")
        else:
            yield f"{path}{key}"


def _plain(value: Any) -> str:
    return "absent" if value is ABSENT else repr(value)
