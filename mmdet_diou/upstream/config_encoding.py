"""Read a config that an editor saved with a byte-order mark, as Python itself does."""

from types import ModuleType
from typing import IO, Any


def _open(file: Any, mode: str = "r", *args: Any, **options: Any) -> IO[Any]:
    if mode == "r" and options.get("encoding") == "utf-8":
        options["encoding"] = "utf-8-sig"
    return open(file, mode, *args, **options)


def repair(module: ModuleType) -> None:
    vars(module)["open"] = _open
