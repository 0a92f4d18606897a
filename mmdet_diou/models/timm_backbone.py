"""A network of timm's as a detector's backbone."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import initialize
from torch import Tensor, nn

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.registry import MODELS


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """The feature maps of a timm model, without its classifier.

    Args:
        name: timm's name of the architecture, such as ``"mobilenetv4_conv_small"``.
        out_indices: which of its maps to give, counted from the finest.
        frozen: its modules that do not learn, such as ``"blocks.0"``. Their batch norm keeps the
            statistics that it came with.
        init_cfg: as in mmengine, for weights under timm's own names.
    """

    def __init__(
        self,
        name: str,
        out_indices: Sequence[int],
        frozen: Sequence[str] = (),
        init_cfg: dict | None = None,
    ) -> None:
        import timm  # takes a second, which other backbones need not spend

        super().__init__()
        if not timm.is_model(name):
            raise UserError(f"timm has no model {name!r}. {suggest(name, timm.list_models())}")
        network: Any = timm.create_model(name)
        self.network = network
        if not hasattr(network, "prune_intermediate_layers"):
            raise UserError(f"timm's {name} does not give feature maps. Choose another model.")
        self.out_indices, self.frozen, self.init_cfg = list(out_indices), frozen, init_cfg
        network.prune_intermediate_layers(self.out_indices, prune_norm=True)
        modules = dict(self.network.named_modules())
        for module in modules.values():
            # On one CPU thread, torch keeps undilated 1 × 1 convolutions from oneDNN, and they
            # take up to twice as long. Dilating a kernel of one cell changes nothing else.
            if isinstance(module, nn.Conv2d) and module.kernel_size == (1, 1):
                module.dilation = (2, 2)
        for part in frozen:
            if part not in modules:
                raise UserError(f"timm's {name} has no module {part!r}. {suggest(part, modules)}")
            modules[part].requires_grad_(False)

    def init_weights(self) -> None:
        if self.init_cfg:
            initialize(self.network, self.init_cfg)

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for part in self.frozen:
            self.network.get_submodule(part).eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.network.forward_intermediates(
            images, self.out_indices, stop_early=True, intermediates_only=True
        )
        return tuple(maps)
