"""The guard for output: a command writes and deletes only files that it made, under a lock.

::

    with OutputFolder(out, "simulation", ["simulation.json"], data=[data]) as folder:
        write_json(folder.path / "simulation.json", numbers)
        write_text(folder.file("error.csv"), sheet)

Each kind of output lists its files in ``.mmdet-diou/<kind>.json`` before it writes them. A file
that exists and is not on the list is the user's. Names are relative to the folder, so a folder
that is moved or copied keeps its own files, and has no hold on those at its old place.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from mmdet_diou.errors import UserError
from mmdet_diou.files import PARTIAL_SUFFIX, read_json, write_json

LISTS = ".mmdet-diou"
FORMAT_VERSION = 1

# Among the lists, where the folder held nothing before our output came.
_ONLY_OUTPUT = "only_output"
_UNFINISHED_WRITE = re.compile(rf"\.(?P<name>.+)\.\d+{re.escape(PARTIAL_SUFFIX)}")


class FolderInUse(UserError):
    """Another process holds the folder."""


def is_output(folder: str | Path) -> bool:
    """Whether ``folder`` was made for a command's output. A search for data passes it by."""
    return os.path.exists(os.path.join(folder, LISTS, _ONLY_OUTPUT))


class OutputFolder:
    """A folder that one process holds inside a ``with`` block.

    Args:
        kind: what is written, such as ``"study"``. Kinds may share a folder, but no file.
        files: the names to claim on entry. A refusal then leaves nothing behind. A name that ends
            in ``/`` is a subfolder with all that it will hold.
        patterns: the same as wildcards, for files directly in the folder that get their names
            later, such as ``"epoch_*.pth"``.
        option: the one that names this folder, for the cure in a refusal.
        data: the user's data. Nothing is written among its files: inside it, only a new folder is
            taken, which :func:`is_output` then tells apart.
        unlisted: gives the names of this kind's files in a folder of release 0.1.0, which kept no
            lists, and none if the folder is not such a one.
        wait: for the lock, in place of raising :class:`FolderInUse`.
    """

    def __init__(
        self,
        path: str | Path,
        kind: str,
        files: Iterable[str] = (),
        *,
        patterns: Iterable[str] = (),
        option: str = "--out",
        data: Iterable[str | Path | None] = (),
        unlisted: Callable[[Path], Iterable[str]] = lambda folder: (),
        wait: bool = False,
    ) -> None:
        self.path, self.kind = Path(path), kind
        self._wanted = list(files), list(patterns)
        self._cure = f"Name another {option}."
        self._data = [Path(place) for place in data if place]
        self._unlisted, self._wait = unlisted, wait
        self._list = self.path / LISTS / f"{kind}.json"
        self._held = ExitStack()
        self._names: set[str] = set()
        self._read_list()

    def __enter__(self) -> "OutputFolder":
        self.check(*self._wanted)
        with ExitStack() as stack:
            try:
                is_new = self._is_empty()
                self._list.parent.mkdir(parents=True, exist_ok=True)
                if is_new:
                    (self.path / LISTS / _ONLY_OUTPUT).touch()
                lock = FileLock(self._list.with_suffix(".lock"))
                stack.enter_context(lock.acquire(blocking=self._wait))
            except Timeout:
                raise FolderInUse(
                    f"Another process is writing the {self.kind} in {self.path}. Wait for it. "
                    f"Or {self._cure[0].lower()}{self._cure[1:]}"
                ) from None
            except (PermissionError, FileExistsError, NotADirectoryError) as error:
                raise UserError(
                    f"{self.path} cannot be written: {error.strerror}. {self._cure}"
                ) from None
            self._read_list()  # the last holder of the lock may have added to it
            self._delete_unfinished_writes()
            self.claim(*self._wanted)
            self._held = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        with self._held:
            # A name that was never written is free for the user again.
            if error_type is None and len(written := self.files()) < len(self._names):
                self._names = set(written)
                self._write_list()

    def files(self) -> list[str]:
        """The names on the list that exist, also outside the ``with`` block."""
        return sorted(name for name in self._names if os.path.lexists(self.path / name))

    def owns(self, name: str) -> bool:
        if name in self._names:
            return True
        if "/" in name:
            return any(f"{parent}/" in self._names for parent in PurePosixPath(name).parents)
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)

    def check(self, files: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        """Raise what :meth:`claim` would, and write nothing: a refusal before slow work."""
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, not a folder. {self._cure}")
        home = self.path.resolve()
        if not (self._names or is_output(home) or self._is_empty()):
            for place in self._data:
                if home.is_relative_to(place.resolve()):
                    raise UserError(f"{self.path} is inside the data folder {place}. {self._cure}")
        matches = (path.name for pattern in patterns for path in self.path.glob(pattern))
        new = [name for name in (*files, *matches) if not self.owns(name)]
        for name in new:
            if os.path.lexists(self.path / name):
                raise UserError(
                    f"The {self.kind} would overwrite {self.path / name}, which it did not make. "
                    f"{self._cure}"
                )
        for parent in {(self.path / name).parent for name in new}:
            if not parent.resolve().is_relative_to(home) or parent.is_file():
                raise UserError(f"{parent} is no folder inside {self.path}. {self._cure}")

    def claim(self, files: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        """Put names on the list, which allows writing them. Refuses if one is the user's."""
        files, patterns = list(files), list(patterns)
        self.check(files, patterns)
        new = {name for name in files if not self.owns(name)}
        if new or not self._patterns.issuperset(patterns) or not self._list.exists():
            self._names |= new
            self._patterns.update(patterns)
            self._write_list()

    def file(self, name: str) -> Path:
        """Claim one name, and give its path. For many, :meth:`claim` is quicker."""
        self.claim([name])
        return self.path / name

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of ``names`` that are ours, and leave the others."""
        home = self.path.resolve()
        for name in filter(self.owns, names):
            path = self.path / name
            # A list that was edited, or a link, may lead out of the folder.
            if path.name == ".." or not path.parent.resolve().is_relative_to(home):
                continue
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
            elif name.endswith("/") and path != self.path:
                shutil.rmtree(path)

    def clear(self) -> None:
        """Delete what an earlier command of this kind left, so that old and new do not mix."""
        self.remove(self.files())

    def _is_empty(self) -> bool:
        return not self.path.is_dir() or not os.listdir(self.path)

    def _read_list(self) -> None:
        self._patterns: set[str] = set()
        if not self._list.is_file():
            self._names = set(self._unlisted(self.path) if self.path.is_dir() else ())
            return
        listed = read_json(self._list, f"Delete it. Or {self._cure.lower()}", ("files", "patterns"))
        self._names, self._patterns = set(listed["files"]), set(listed["patterns"])

    def _write_list(self) -> None:
        listed = {"files": sorted(self._names), "patterns": sorted(self._patterns)}
        write_json(self._list, {"format_version": FORMAT_VERSION, **listed})

    def _delete_unfinished_writes(self) -> None:
        """Those that a kill left behind, of our files alone."""
        for parent in {PurePosixPath(), *(PurePosixPath(name).parent for name in self._names)}:
            for path in (self.path / parent).glob(f".*{PARTIAL_SUFFIX}"):
                found = _UNFINISHED_WRITE.fullmatch(path.name)
                if found and self.owns(str(parent / found["name"])):
                    path.unlink(missing_ok=True)


@contextmanager
def output_file(
    path: str | Path, kind: str, *, option: str = "--out", data: Iterable[str | Path | None] = ()
) -> Iterator[Path]:
    """The guard for one file, which may take the place of an earlier one of its ``kind``."""
    path = Path(path)
    with OutputFolder(path.parent, kind, [path.name], option=option, data=data, wait=True):
        yield path
