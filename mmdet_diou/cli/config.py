"""``mmdet-diou config``."""

from typing import Annotated

import typer

from mmdet_diou.config import catalog


def config(
    name: Annotated[
        str | None, typer.Argument(help="A shipped config or study, or a config file.")
    ] = None,
) -> None:
    """List the shipped configs and studies, or print one, self-contained and ready to edit."""
    studies = catalog.shipped("study")
    if name is None:
        for title, names in (("Configs", catalog.shipped()), ("Studies", studies)):
            print(f"{title}:", *names, sep="\n  ")
        return
    path = studies.get(name) or catalog.find(name)
    if catalog.is_shipped(path):
        print(catalog.render(catalog.read_plain(path)), end="")
    else:
        from mmdet_diou.config.load import load_config, read_file

        written = read_file(path)
        is_study = "base" in written and "model" not in written
        print((written if is_study else load_config(path)).pretty_text, end="")
