"""Remember what was learnt from files, for as long as they stay as they are.

The memory saves time and never changes a result. An entry counts only if each file has the same
size, times and inode, the code that read it is the same, and its own checksum holds. It lies in the
user's cache folder, and holds plain data: what msgpack takes, and NumPy arrays.
"""

import contextlib
import functools
import io
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash

from mmdet_diou.cache import cache_folder
from mmdet_diou.files import atomic_writer

Value = TypeVar("Value")
PathLike = str | os.PathLike[str]
Stamp = tuple[int, int, int, int]

# A file system's clock ticks, so a file that was just written could change again unnoticed. One
# that keeps round times may tick as slowly as the second figure.
SETTLING_SECONDS = (0.05, 2.0)
# Quicker work than this is not worth a file.
WORTH_SECONDS = 0.05
_KEPT_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = 16


# While files are looked at once: what has been found out, by its question.
_answers: dict[Hashable, Any] | None = None


@contextlib.contextmanager
def looking_once() -> Iterator[None]:
    """Take files to stay as they are, until the block ends or :func:`look_again` is called.

    Setting up a run asks after every image several times, which at COCO's size takes seconds each.
    """
    global _answers
    _answers = {}
    try:
        yield
    finally:
        look_again()


def look_again() -> None:
    global _answers
    _answers = None


def once(question: Hashable, compute: Callable[[], Value]) -> Value:
    """What ``compute`` returns; inside :func:`looking_once`, what it returned the first time."""
    answers = {} if _answers is None else _answers
    if question not in answers:
        answers[question] = compute()
    return answers[question]


def stamp(path: PathLike) -> Stamp | None:
    """What changes when a file does; ``None`` if it is absent.

    The time of the last status change also catches a tool that puts the modification time back.
    """
    name, answers = os.fspath(path), _answers
    if answers and name in answers:
        return answers[name]
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return None
    found = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    if answers is not None:
        answers[name] = found
    return found


def is_settled(found: Stamp | None, now_ns: int) -> bool:
    """Whether any change to the file after ``now_ns`` is sure to change its stamp."""
    if found is None:
        return True
    last_change = max(found[1], found[2])
    return now_ns - last_change > SETTLING_SECONDS[last_change % 10**7 == 0] * 1e9


def remembered(what: str, paths: Iterable[PathLike], compute: Callable[[], Value]) -> Value:
    """What ``compute`` returns, which may depend on ``what`` and on the files ``paths`` alone.

    Tuples come back from the memory as lists, so return lists.
    """
    names, now = [os.path.abspath(path) for path in paths], time.time_ns()
    stamps = list(map(stamp, names))
    entry = _entry(what, *names)
    state = xxhash.xxh3_128_digest(repr(stamps).encode())
    stored = _read(entry)
    if stored is not None and stored[0] == state:
        return stored[1]
    start = time.perf_counter()
    value = compute()
    if time.perf_counter() - start >= WORTH_SECONDS and all(is_settled(s, now) for s in stamps):
        _write(entry, [state, value])
    return value


def remembered_for_each(
    what: str, paths: Sequence[PathLike], compute: Callable[[list[str]], Iterable[Value]]
) -> list[Value | None]:
    """A value for each file, of which ``compute`` is asked only for the new and the changed.

    A value of ``None`` is never remembered, so it can stand for a file that could not be read.
    """
    names, now = [os.fspath(path) for path in paths], time.time_ns()
    values: list[Value | None] = [None] * len(names)
    tables: dict[str, dict[str, list]] = {}
    unknown = []
    for index, name in enumerate(names):
        folder, _, leaf = name.rpartition(os.sep)
        if (table := tables.get(folder)) is None:
            table = tables[folder] = _table(_entry(what, os.path.abspath(folder)))
        found, known = stamp(name), table.get(leaf)
        if known is not None and tuple(known[0]) == found:
            values[index] = known[1]
        else:
            unknown.append((index, folder, leaf, found))
    if not unknown:
        return values

    start, changed = time.perf_counter(), set()
    computed = compute([names[index] for index, *_ in unknown])
    for (index, folder, leaf, found), value in zip(unknown, computed, strict=True):
        values[index] = value
        if value is not None and found is not None and is_settled(found, now):
            tables[folder][leaf] = [found, value]
            changed.add(folder)
    if changed and (time.perf_counter() - start) / len(changed) >= WORTH_SECONDS / 10:
        for folder in changed:
            _write(_entry(what, os.path.abspath(folder)), tables[folder])
    return values


@functools.lru_cache(maxsize=4096)
def _table(entry: Path) -> dict[str, list]:
    """One folder's files, each with its stamp and value. The process goes on adding to it."""
    return _read(entry) or {}


@functools.cache
def _code_version() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))


def _entry(*key: str) -> Path:
    name = xxhash.xxh3_128_hexdigest(os.fsencode("\0".join((_code_version(), *key))))
    return cache_folder("data") / name


def _encode_array(array: Any) -> msgspec.msgpack.Ext:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return msgspec.msgpack.Ext(0, stream.getbuffer())


def _decode_array(code: int, data: memoryview) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)


def _read(entry: Path) -> Any:
    try:
        content = memoryview(entry.read_bytes())
    except OSError:
        return None
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != xxhash.xxh3_128_digest(body):
        return None
    return msgspec.msgpack.decode(body, ext_hook=_decode_array)


def _write(entry: Path, value: Any) -> None:
    # A full or read-only cache, or a name or number that msgpack cannot hold, only costs time.
    with contextlib.suppress(OSError, UnicodeError, OverflowError):
        body = msgspec.msgpack.encode(value, enc_hook=_encode_array)
        with atomic_writer(entry) as stream:
            stream.write(xxhash.xxh3_128_digest(body))
            stream.write(body)
        _forget_old_entries(entry.parent)


@functools.cache
def _forget_old_entries(folder: Path) -> None:
    for entry in folder.glob("[0-9a-f]" * 32):
        if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
            entry.unlink(missing_ok=True)
