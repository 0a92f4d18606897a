"""Train a detector, with the flags of MMDetection's tools/train.py and with --data."""

import argparse

from mmdet_diou.cli.app import exit_statuses
from mmdet_diou.cli.options import add_mmdet_flags, launcher_options
from mmdet_diou.cli.train import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_mmdet_flags(parser)
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the rate to the batch")
    parser.add_argument(
        "--resume", nargs="?", const="auto", help="go on from the last checkpoint, or from this one"
    )
    args = parser.parse_args()
    options = [*args.cfg_options, *launcher_options(args)]
    if args.auto_scale_lr:
        options.append("auto_scale_lr.enable=True")
    if args.resume not in (None, "auto"):
        options += ["resume=True", f"load_from={args.resume}"]
    with exit_statuses():
        resume = bool(args.resume)
        train(args.config, args.data, args.work_dir, resume, args.amp, options, args.device)


if __name__ == "__main__":
    main()
