import os

import numpy as np
import pytest

from mmdet_diou.annotations import content, memory


@pytest.fixture(autouse=True)
def eager_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("MMDET_DIOU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(memory, "WORTH_SECONDS", 0)
    monkeypatch.setattr(memory, "SETTLING_SECONDS", (-1, -1))


class Reader:
    def __init__(self, path):
        self.path, self.readings = path, 0

    def __call__(self):
        return memory.remembered("bytes", [self.path], self._read)["bytes"].tobytes()

    def _read(self):
        self.readings += 1
        return {"bytes": np.frombuffer(self.path.read_bytes(), np.uint8)}


@pytest.fixture
def reader(tmp_path):
    (tmp_path / "labels").write_bytes(b"first")
    return Reader(tmp_path / "labels")


def replace_keeping_size_and_time(path, data):
    before = memory.stamp(path)
    while memory.stamp(path) == before:  # until the file system's clock has ticked
        path.write_bytes(data)
        os.utime(path, ns=(before[1], before[1]))


def test_a_file_is_read_once_until_it_changes(reader):
    assert (reader(), reader(), reader.readings) == (b"first", b"first", 1)
    replace_keeping_size_and_time(reader.path, b"other")
    assert (reader(), reader.readings) == (b"other", 2)


def test_a_file_that_may_still_be_changing_is_not_remembered(reader, monkeypatch):
    monkeypatch.setattr(memory, "SETTLING_SECONDS", (60, 60))
    assert (reader(), reader(), reader.readings) == (b"first", b"first", 2)


def test_no_damage_to_the_memory_changes_a_result(reader, tmp_path):
    reader()
    (entry,) = (tmp_path / "cache" / "data").iterdir()
    whole = entry.read_bytes()
    for place in range(0, len(whole), 7):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            entry.write_bytes(damaged)
            assert reader() == b"first"


def test_a_cache_that_cannot_be_written_only_costs_time(reader, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert (reader(), reader(), reader.readings) == (b"first", b"first", 2)


def test_a_later_process_reads_only_the_changed_files(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.bmp" for number in range(4)]
    for path in paths:
        path.write_bytes(path.name.encode())
    before = content.digests(paths)
    replace_keeping_size_and_time(paths[2], b"0.bmp")
    memory._table.cache_clear()
    read, digest = [], content._digest
    monkeypatch.setattr(content, "_digest", lambda name: read.append(name) or digest(name))
    assert content.digests([*paths, None]) == [before[0], before[1], before[0], before[3], None]
    assert read == [str(paths[2])]


def test_copies_are_grouped_by_all_of_their_bytes(tmp_path):
    end = bytes(3 << 20)
    contents = {"a": b"x" + end, "b": b"y" + end, "c": b"x" + end, "d": b"x"}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    paths = [*(tmp_path / name for name in "abcd"), None, tmp_path / "lost", tmp_path / "b"]
    found = content.digests(paths)
    first_copies = [found.index(digest) if digest else n for n, digest in enumerate(found)]
    assert first_copies == [0, 1, 0, 3, 4, 5, 1]


def test_files_are_looked_at_once_only_while_that_is_asked_for(reader):
    with memory.looking_once():
        before = memory.stamp(reader.path)
        reader.path.write_bytes(b"longer than before")
        assert memory.stamp(reader.path) == before
        assert (memory.once("question", lambda: 1), memory.once("question", lambda: 2)) == (1, 1)
        memory.look_again()
        assert memory.stamp(reader.path) != before
    assert (memory.once("question", lambda: 3), memory.once("question", lambda: 4)) == (3, 4)
