"""``mmdet-diou config``."""

from typing import Annotated

import typer

from mmdet_diou.config import find


def config(
    name: Annotated[
        str | None,
        typer.Argument(help="A shipped config or study, a config file, or mmdet::PATH."),
    ] = None,
) -> None:
    """List the shipped configs and studies, or print one, self-contained and ready to edit."""
    if name is None:
        for title, names in (("Configs", find.shipped()), ("Studies", find.shipped("study"))):
            print(f"{title}:", *names, sep="\n  ")
        return
    from mmdet_diou.config.load import config_text

    print(config_text(name), end="")
