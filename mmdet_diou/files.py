"""Our own stored files. A kill or a full disk leaves the old content or the new, never a part,
and a file that is damaged all the same is named, with its cure."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mmdet_diou.errors import UserError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of ``path`` only when the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    with atomic_writer(path) as stream:
        # A file's name need not be valid UTF-8. Its odd bytes become JSON's own escapes.
        stream.write(text.encode(errors="backslashreplace"))


class DamagedFile(UserError):
    """A file that we stored is missing, or is no longer what we wrote."""


@contextmanager
def reading_stored(path: str | Path, cure: str) -> Iterator[None]:
    """Turns whatever goes wrong while the block reads ``path`` into one message that names it.

    Readers of JSON, zip and pickle each raise several types for a cut file, and a file that parses
    may still lack a key. So take the content apart inside the block, and do nothing else there.
    """
    try:
        yield
    except (UserError, MemoryError, PermissionError):
        raise
    except FileNotFoundError as error:
        raise DamagedFile(f"{path} is missing. {cure}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0].partition(". ")[0].rstrip(": .")
        raise DamagedFile(f"{path} is damaged ({cause[:120]}). {cure}") from error


def read_json(path: Path, cure: str, keys: Iterable[str] = ()) -> Any:
    """The content of a JSON file that we stored, which must have ``keys``."""
    with reading_stored(path, cure):
        content = json.loads(path.read_bytes())
        for key in keys:
            content[key]
        return content


def work_dirs(*inputs: Path | None) -> Path:
    """Where output goes by default: ``work_dirs``, here or, to keep out of the data, beside it."""
    here = Path.cwd().resolve()
    folders = [path.resolve() for path in inputs if path and here.is_relative_to(path.resolve())]
    return min(folders).parent / "work_dirs" if folders else Path("work_dirs")
