"""What true boxes among Faster R-CNN's proposals do to each kind of box loss.

    python -m benchmarks.proposals --data DIR

Trains the mini with and without them, on the tuning splits. The last epoch's positive RoIs give:
the share that are true boxes, whose target is zero; and for the others the slope of the predicted
on the needed correction, which is 1 for a head that moves each box all the way.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

import mmdet_diou  # noqa: F401
from mmdet_diou.config.load import load_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import inference, run
from mmdet_diou.models.heads.roi import Shared2FCBBoxHead

_KEY = "model.train_cfg.rcnn.sampler.add_gt_as_proposals"


@contextmanager
def positives() -> Iterator[list[torch.Tensor]]:
    """For each step, rows of four predicted deltas and the four that are needed."""
    steps, loss = [], Shared2FCBBoxHead.loss

    def recording(head, scores, deltas, rois, labels, label_weights, targets, *more, **options):
        rows = (labels < head.num_classes).nonzero()[:, 0]
        own = deltas.detach().unflatten(1, (-1, 4))[rows, labels[rows]]
        steps.append(torch.cat([own, targets[rows]], 1))
        return loss(head, scores, deltas, rois, labels, label_weights, targets, *more, **options)

    with patch.object(Shared2FCBBoxHead, "loss", recording):
        yield steps


def share_and_slope(steps: list[torch.Tensor]) -> tuple[float, float]:
    predicted, needed = torch.cat(steps).split(4, dim=1)
    is_true_box = (needed.abs() < 1e-3).all(dim=1)
    return is_true_box.float().mean().item(), (
        (predicted * needed).sum() / (needed**2).sum()
    ).item()


@torch.no_grad()
def share_with_full_size_sampling(cfg, folder: Path) -> float:
    """The same weights, with the papers' 2,000 proposals and 512 RoIs an image."""
    cfg = cfg.copy()
    cfg.model.train_cfg = load_config("faster_rcnn_ciou_voc").model.train_cfg
    model = inference.load_model(cfg, folder)
    with DefaultScope.overwrite_default_scope("mmdet"), positives() as steps:
        for _, batch in zip(range(4), Runner.build_dataloader(cfg.train_dataloader), strict=False):
            model(**model.data_preprocessor(batch, True), mode="loss")
    return share_and_slope(steps)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--losses", default="mse,ciou")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    print("| Loss | True boxes added | Seed | AP | AP75 | Their share | At full size | Slope |")
    for seed, loss, added in np.ndindex(arguments.seeds, len(arguments.losses.split(",")), 2):
        name = arguments.losses.split(",")[loss]
        options = {_KEY: bool(added), "randomness.seed": seed, "train_cfg.val_interval": 1000}
        cfg = resolve(f"faster_rcnn_{name}_mini", arguments.data, options, tuning=True)
        with tempfile.TemporaryDirectory() as folder:
            with positives() as steps:
                scores = run.train(cfg, Path(folder))
            share, slope = share_and_slope(steps[-len(steps) // cfg.train_cfg.max_epochs :])
            full = share_with_full_size_sampling(cfg, Path(folder))
        figures = (scores["AP"], scores["AP75"], share, full, slope)
        print(
            f"| {name} | {bool(added)} | {seed} |",
            *(f"{100 * f:.1f} |" for f in figures),
            flush=True,
        )


if __name__ == "__main__":
    main()
