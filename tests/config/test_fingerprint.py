import importlib
import shutil
import sys

import msgspec
import pytest
from mmengine.registry import MODELS

from mmdet_diou.config import code
from mmdet_diou.config.fingerprint import changes, fingerprint
from mmdet_diou.config.resolve import resolve


def changed_parts(one, other):
    pairs = zip(msgspec.structs.asdict(one).items(), msgspec.structs.astuple(other), strict=True)
    return {name: found for (name, then), now in pairs if (found := changes(then, now))}


@pytest.fixture(scope="module")
def cfg(shapes_folder):
    return resolve("ssd_ciou_mini", shapes_folder)


def edited(cfg, options):
    cfg = cfg.copy()
    cfg.merge_from_dict(options)
    return cfg


@pytest.mark.parametrize(
    ("key", "value", "part"),
    [
        ("train_cfg.max_epochs", 3, "training"),
        ("randomness.seed", 3, "training"),
        ("train_dataloader.dataset.indices", 3, "training"),
        ("default_hooks.checkpoint.save_best", "voc/AP", "training"),
        ("model.test_cfg.max_per_img", 3, "detecting"),
        ("test_evaluator.protocol", "coco", "scoring"),
        ("val_evaluator.protocol", "coco", None),
        ("train_cfg.val_interval", 3, None),
        ("train_dataloader.num_workers", 3, None),
        ("default_hooks.logger.interval", 3, None),
        ("device", "cpu", None),
    ],
)
def test_a_setting_changes_the_part_that_it_bears_on(cfg, key, value, part):
    found = changed_parts(fingerprint(cfg), fingerprint(edited(cfg, {key: value})))
    assert list(found) == [part] * bool(part)
    assert not part or any(key in text for text in found[part])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, {}),
        ("JPEGImages/train_0003.jpg", {"training": ["the training images changed"]}),
        ("Annotations/train_0003.xml", {"training": ["the training labels changed"]}),
        ("JPEGImages/test_0003.jpg", {"detecting": ["the reported images changed"]}),
        ("Annotations/test_0003.xml", {"scoring": ["the reported labels changed"]}),
    ],
)
def test_data_counts_by_content_and_not_by_place(cfg, shapes_folder, tmp_path, name, expected):
    moved = shutil.copytree(shapes_folder, tmp_path / "moved")
    if name:
        content = bytearray((moved / name).read_bytes())
        if name.endswith(".jpg"):
            content[30] ^= 1
        (moved / name).write_bytes(content.replace(b"</xmin>", b".5</xmin>"))
    places = {f"{s}_dataloader.dataset.data_root": str(moved) for s in ("train", "val", "test")}
    assert changed_parts(fingerprint(cfg), fingerprint(edited(cfg, places))) == expected


def test_first_weights_count_by_content_while_they_exist(cfg, tmp_path):
    cfg, prints = edited(cfg, {"load_from": str(tmp_path / "first.pth")}), []
    for content in (b"one", b"other"):
        (tmp_path / "first.pth").write_bytes(content)
        prints.append(fingerprint(cfg))
    (tmp_path / "first.pth").unlink()
    assert changed_parts(*prints) == {"training": ["the weights of load_from changed"]}
    assert changed_parts(prints[0], fingerprint(cfg)) == {}


REGISTERED = "from mmengine.registry import MODELS\n{}\n@MODELS.register_module()\nclass {}:\n  x=1"
PACKAGE = {
    "kit/__init__.py": "from . import edge, other",
    "kit/edge.py": REGISTERED.format("import numpy\nfrom .parts import scale", "KitEdge"),
    "kit/parts/scale.py": "def scale():\n    import kit_constants\n    return 1",
    "kit/other.py": REGISTERED.format("import kit_other_helper", "KitOther"),
    "kit_constants.py": "GAMMA = 0.5",
    "kit_other_helper.py": "",
    "kit_patches.py": "import math",
}


@pytest.fixture
def kit(tmp_path, monkeypatch):
    for name, text in PACKAGE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("kit")
    yield lambda: code.used_code({"type": "KitEdge"}, ["mmdet_diou", "kit", "kit_patches"])
    del MODELS.module_dict["KitEdge"], MODELS.module_dict["KitOther"]
    for name in [name for name in sys.modules if name.startswith("kit")]:
        del sys.modules[name]


def test_code_is_what_the_named_component_imports_at_any_depth(kit, tmp_path):
    found = kit()
    assert list(found) == ["kit", "kit.edge", "kit.parts.scale", "kit_constants", "kit_patches"]
    assert code.defining_modules({"loss": {"type": "KitEdge"}}) == ["kit.edge"]
    assert code.folders_of(found) == [str(tmp_path)]
    sys.path.remove(str(tmp_path))
    assert code.current_code([*found, "kit_gone"], [str(tmp_path)]) == found


def test_code_counts_without_comments_docstrings_or_layout(kit, tmp_path):
    before, helper = kit(), tmp_path / "kit_constants.py"
    helper.write_bytes('\ufeff"""Words."""\r\n\r\n# γ\r\nGAMMA=(\r\n  .50)\r\n'.encode())
    assert kit() == before
    helper.write_text("GAMMA = 0.6")
    assert changes(before, kit()) != []
