"""Score a checkpoint, with the flags of MMDetection's tools/test.py and with --data."""

import argparse
from contextlib import nullcontext
from functools import partial

from mmdet_diou.cli.app import exit_statuses
from mmdet_diou.cli.options import add_mmdet_flags, launcher_options
from mmdet_diou.cli.run_progress import (
    is_rank_zero,
    parsed_options,
    print_metrics,
    progress_bar,
    say,
)
from mmdet_diou.engine import commands
from mmdet_diou.output import output_file


def use_flip_augmentation(cfg) -> None:
    dataset = cfg.test_dataloader.dataset
    keys = (
        "img_id",
        "img_path",
        "ori_shape",
        "img_shape",
        "scale_factor",
        "flip",
        "flip_direction",
    )
    flips = [dict(type="RandomFlip", prob=probability) for probability in (1.0, 0.0)]
    both_ways = dict(
        type="TestTimeAug", transforms=[flips, [dict(type="PackDetInputs", meta_keys=keys)]]
    )
    merging = dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100)
    dataset.pipeline = cfg.get("tta_pipeline") or [*dataset.pipeline[:-1], both_ways]
    wrapper = cfg.get("tta_model") or dict(type="DetTTAModel", tta_cfg=merging)
    cfg.model = dict(wrapper, module=cfg.model)


def adjust(args: argparse.Namespace, cfg) -> None:
    from mmdet.engine.hooks.utils import trigger_visualization_hook

    from mmdet_diou.config.loaders import listed_metrics

    if args.show or args.show_dir:
        trigger_visualization_hook(cfg, args)
    if args.out:
        dump = dict(type="DumpDetResults", out_file_path=args.out)
        cfg.test_evaluator = [*listed_metrics(cfg.test_evaluator), dump]
    if args.tta:
        use_flip_augmentation(cfg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_mmdet_flags(parser)
    parser.add_argument("checkpoint", help="a checkpoint, or a run's folder")
    parser.add_argument("--out", help="also dump the predictions to this .pkl file")
    parser.add_argument("--show", action="store_true", help="show the predictions")
    parser.add_argument("--show-dir", help="save the drawn images in this folder")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each image")
    parser.add_argument("--tta", action="store_true", help="also test on the flipped image")
    args = parser.parse_args()
    options = [*args.cfg_options, *launcher_options(args)]
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        parser.error("--out must end in .pkl")
    with exit_statuses():
        dump = output_file(args.out, "dump", data=[args.data]) if args.out else nullcontext()
        with dump if is_rank_zero() else nullcontext(), progress_bar("Testing") as on_progress:
            metrics = commands.test(
                args.config,
                args.checkpoint,
                args.data,
                args.work_dir,
                options=parsed_options(options),
                device=args.device,
                on_progress=on_progress,
                on_note=say,
                adjust=partial(adjust, args),
            )
        print_metrics(metrics)


if __name__ == "__main__":
    main()
