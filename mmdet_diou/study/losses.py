"""The losses that a study compares, each with its weight and its NMS variants."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmdet_diou import formulas
from mmdet_diou.config import edit
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.study import names
from mmdet_diou.study.axes import Axis, checked_weight, is_relative
from mmdet_diou.study.names import Loss
from mmdet_diou.study.plan import OWN, WEIGHT, Defaults, Plan, Tuning
from mmdet_diou.study.spec import Spec

_PAPERS_LOSSES = ("mse", *formulas.PAPERS)


class Losses:
    """Where the user names no losses or no weight, those of the ``earlier`` plan stay."""

    def __init__(self, spec: Spec, cfg: Any, earlier: Plan | None) -> None:
        self._spec, self._cfg = spec, cfg
        kept = earlier.defaults if earlier else Defaults()
        by_default = kept.losses or ([] if spec.losses is not None else self._default_losses())
        typed = by_default if spec.losses is None else spec.losses
        if not typed:
            raise UserError("A study needs at least one loss, such as `--losses mse,ciou`.")
        self.compared = [names.find_loss(each, spec) for each in typed]
        self.spellings = {loss.name: loss.name for loss in self.compared}
        if len(self.spellings) < len(self.compared):
            found = [loss.name for loss in self.compared]
            raise UserError(
                f"The loss {max(found, key=found.count)!r} is named twice. Name each once."
            )
        pairs = zip(typed, self.compared, strict=True)
        self.spellings |= {each: loss.name for each, loss in pairs if isinstance(each, str)}

        self._file_weights = self._weights_by_name(spec.weights, "weights", in_file=True)
        self.call_weights = self._weights_by_name(spec.call_weights, "--weights", in_file=False)
        is_users = not cfg.presets or any(
            edit.sets_box_loss(key) or key.startswith("box_loss_weights") for key in cfg.user_keys
        )
        follow = repr([names.identity(edit.own_box_loss(cfg)), cfg.get("box_loss_weights")])
        follow = follow if is_users else ""
        weights = dict(kept.weights) if kept.weights_follow in (None, follow) else {}
        self.defaults = Defaults(list(by_default), weights, follow)

    def weight(self, loss: Loss) -> float:
        given = self._file_weights | self.call_weights
        if loss.name in given:
            return given[loss.name]
        if loss.settings and "loss_weight" in loss.settings:
            return checked_weight(loss.settings["loss_weight"])
        # One name may stand for another loss in each call, so only ours can keep their weights.
        if loss.name not in self.defaults.weights or loss.name in self._spec.own_losses:
            with self.explaining(loss):
                settings = loss.settings or edit.own_box_loss(self._cfg)
                self.defaults.weights[loss.name] = float(edit.default_weight(self._cfg, settings))
        return self.defaults.weights[loss.name]

    def keep_weights_of(self, tuning: Tuning) -> None:
        """For a call that goes on with an earlier call's tuning."""
        owners = [key.rpartition(".")[0] for key in tuning.values if key.endswith(WEIGHT)]
        tuned = [tuning.losses.get(owner) for owner in owners]  # None stands for every loss
        for name, weight in (tuning.weights | self.call_weights).items():
            if None in tuned or name in tuned:
                if weight != tuning.weights.get(name):
                    raise UserError(
                        f"The weight of {name} is tuned in this study. To use --weights as they "
                        "are, add `--tune none`; to tune around them, add --sweep-weights."
                    )
                self.call_weights[name] = weight

    def refuse_unused_weights(self, along: Sequence[Axis]) -> None:
        for axis in along:
            if axis.is_weight and not any(map(is_relative, axis.values)):
                for name in filter(axis.applies_to, self.call_weights):
                    raise UserError(
                        f"The weights to try would replace the one that --weights gives {name}. "
                        "Leave one out, or try multiples of it, such as x0.3,x1,x3."
                    )

    def nms_variants(self, cfg: Any) -> dict[str, list[Any]]:
        """For each loss, the NMS of its further rows, as typed."""
        spec, every = self._spec, [loss.name for loss in self.compared]
        typed = ["diou"] if spec.nms is None else spec.nms
        found = [names.nms_name(each, spec) for each in typed]
        if twice := [name for name, count in Counter(found).items() if count > 1]:
            raise UserError(f"The NMS variant {twice[0]!r} is named twice. Name each once.")
        own = (names.own_nms_name(cfg), OWN)
        further = [each for each, name in zip(typed, found, strict=True) if name not in own]
        if edit.nms_settings(cfg) is None:
            if (further and spec.nms) or spec.sweep_nms:
                raise UserError(f"{cfg.model.type} has no NMS. Leave out --nms and --sweep-nms.")
            further = []
        by_default = [name for name in every if name == "ciou"]
        wanted = (
            by_default if spec.nms_losses is None else self.named(spec.nms_losses, "nms_losses")
        )
        # Variants that were asked for by name get their rows even when CIoU is not run.
        is_asked = "nms" in spec.called_with or (spec.nms and spec.nms_losses is None)
        wanted = wanted or every[-1:] * bool(is_asked)
        return {name: further if name in wanted else [] for name in every}

    def named(self, typed: Iterable[str], source: str, in_file: bool = True) -> list[str]:
        """Those that are compared. A file may also name one of its own that --losses left out."""
        found = []
        for each in typed:
            if name := self.spellings.get(each) or self.spellings.get(each.casefold()):
                found.append(name)
            elif not (in_file and self._is_in_file(each)):
                raise UserError(
                    f"{source} names {each!r}, which is not among the study's losses. "
                    f"{suggest(each, self.spellings)}"
                )
        return found

    def tex(self, loss: Loss) -> str | None:
        given = (
            text for key, text in self._spec.tex.items() if self.spellings.get(key) == loss.name
        )
        return next(given, loss.tex)

    def check_tex(self, rows: Sequence[str]) -> None:
        for key in self._spec.tex.keys() - set(rows):
            self.named([key.partition(" ")[0].partition("+")[0]], "tex")

    @contextmanager
    def explaining(self, loss: Loss) -> Iterator[None]:
        """A name that no component has may be a slip away from one of the short names."""
        try:
            yield
        except UserError as error:
            if "not registered" in str(error) and (
                slip := names.mistyped_loss(loss.name, self._spec)
            ):
                raise slip from None
            raise

    def _default_losses(self) -> list[str]:
        if edit.has_own_head(self._cfg):
            return list(_PAPERS_LOSSES)
        edit.own_box_loss(self._cfg)  # refuses a head that has none
        return [OWN, *filter(self._head_takes, _PAPERS_LOSSES)]

    def _head_takes(self, name: str) -> bool:
        try:
            edit.set_box_loss(self._cfg.copy(), names.find_loss(name, self._spec).settings or {})
        except UserError:
            return False
        return True

    def _is_in_file(self, typed: str) -> bool:
        file = self._spec.file
        listed = [*(file.losses or (OWN, *_PAPERS_LOSSES)), *file.own_losses]
        spellings = [part for each in listed for part in (str(each), str(each).rpartition(":")[2])]
        return typed.casefold() in map(str.casefold, spellings)

    def _weights_by_name(
        self, typed: dict[str, Any], source: str, in_file: bool
    ) -> dict[str, float]:
        return {
            name: checked_weight(weight)
            for each, weight in typed.items()
            for name in self.named([each], source, in_file)
        }
