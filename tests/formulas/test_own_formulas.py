"""A user's formula: defining it, its mistakes, naming it, and what is proved of it."""

import json
import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import (
    atan2,
    detach,
    exp,
    formula,
    log,
    lookup,
    maximum,
    minimum,
    sqrt,
    table,
    where,
)  # fmt: skip
from mmdet_diou.jit import generated
from mmdet_diou.ops import box_loss, box_overlap, inputs
from tests.formulas.eager import eager_loss
from tests.ops.test_loss import pairs, with_gradients

EDGE = """
from mmdet_diou.formulas import formula

@formula(label="Edge")
def edge(pair, gamma=0.5):
    return 1 - pair.iou + gamma * ((pair.pred.w - pair.target.w) / pair.enclosing.w) ** 2
"""


@pytest.fixture(autouse=True)
def no_formulas_are_left_behind(monkeypatch):
    monkeypatch.setattr(table, "_users", {})


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)


def defined(expression, options=""):
    names = {**vars(formulas), "__name__": "notebook", "np": np}
    exec(
        f"@formula\ndef mine(pair, {options}):\n a, b = pair.pred, pair.target\n {expression}",
        names,
    )
    return names["mine"]


def test_every_operation_compiles_once_for_all_options():
    @formula
    def everything(pair, power=1.5, sides=(3, 4), flip=False):
        a, b = pair.pred, pair.target
        chosen = where(((a.w > b.w) & ~(a.h >= b.h)) | (a.cx == b.cx), sqrt(a.area), -a.cy)
        turn = atan2(pair.dy, pair.dx) * detach(minimum(a.w / b.w, 1))
        sizes = abs(log(a.w) - log(b.h)) ** power + 2 ** (a.h / b.h) + (a.w - b.w) ** -2 * 1e-9
        value = chosen / sides[0] + turn + sizes + exp(-pair.distance * sides[1]) + (a.w != b.w)
        return -value if flip else value + maximum(a.x1, b.y2) + a.w**1.5

    pred, target = pairs(99, "cpu")
    for count, options in enumerate([{}, {"power": 2, "sides": [1, 9]}, {"flip": True}]):
        compiled = generated.specialised.cache_info().misses
        ours = with_gradients(lambda a, o=options: box_loss(a, target, "everything", **o), pred)
        eager = with_gradients(lambda a, o=options: eager_loss(everything, a, target, **o), pred)
        torch.testing.assert_close(ours, eager, atol=1e-10, rtol=1e-10)
        assert generated.specialised.cache_info().misses - compiled == (count == 0)


def random_expression(chance, depth):
    if not depth:
        return chance.choice(
            ["a.w", "b.h", "a.cx", "pair.dy", "pair.iou", "a.area", "k", "pair.union"]
        )
    x, y, z = (random_expression(chance, chance.randrange(depth)) for _ in range(3))
    return chance.choice([
        f"({x} + {y})", f"({x} - {y} + 2)", f"({x} * -{y})", f"({x} / (abs({y}) + 3))",
        f"maximum({x}, {y})", f"minimum({x}, 7)", f"where({x} > {y}, {z}, 0)", f"abs({x})",
        f"sqrt(abs({x}) + a.h)", f"log(abs({x}) + b.w)", f"exp(-abs({x}) / 99)", f"({x}) ** 2",
        f"(abs({x}) + a.w) ** k", f"atan2({x}, {y} + b.w)", f"detach({x}) * {y}", f"log(a.w) * {x}",
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas_equal_autograd_and_what_is_proved_holds(uncompiled, seed):
    expression = random_expression(random.Random(seed), 4)
    mine = defined(f"return 1 - pair.iou + {expression} + 0 * b.w", "k=0.75")
    a, b = pairs(30, "cpu")
    ours = with_gradients(lambda a, b: box_loss(a, b, mine), a, b)
    k = torch.tensor(0.75, dtype=torch.float64)
    eager = with_gradients(lambda a, b: eager_loss(mine, a, b, k=k), a, b)
    torch.testing.assert_close(ours, eager, atol=1e-8, rtol=1e-8, msg=lambda m: f"{expression} {m}")
    torch.testing.assert_close(box_overlap(a, b, mine, aligned=True), 1 - ours[0])
    bound = mine.defaults
    assert not bound.symmetric or torch.allclose(box_loss(b, a, mine), ours[0])
    assert not bound.scale_invariant or torch.allclose(box_loss(3 * a, 3 * b, mine), ours[0])
    assert not bound.never_above_iou or (ours[0] >= box_loss(a, b, "iou") - 1e-9).all()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("pair.distance", "symmetric scale_invariant never_above_iou"),
        ("-pair.distance", "symmetric scale_invariant"),
        ("(log(a.w) - log(b.w)) ** 2", "symmetric scale_invariant never_above_iou"),
        ("((a.w - b.w) / b.w) ** 2", "scale_invariant never_above_iou"),
        ("detach(a.w) * b.w / pair.union", "scale_invariant never_above_iou"),
        ("pair.dx**2 / (pair.enclosing.area + 1e-7)", "symmetric never_above_iou"),
        ("abs(a.w - b.w)", "symmetric never_above_iou in_pixels"),
        ("where(b.area > 1e12, -0.1, 0)", "in_pixels"),
    ],
)
def test_what_is_proved(term, expected):
    bound = defined(f"return 1 - pair.iou + {term}").defaults
    names = ("symmetric", "scale_invariant", "never_above_iou", "in_pixels")
    assert [name for name in names if getattr(bound, name)] == expected.split()


def test_a_nan_in_the_side_not_taken_and_a_vanishing_divisor_do_no_harm(uncompiled):
    mine = defined("return where(a.w > b.w, sqrt(a.w - b.w) * a.h, 0) + a.w / b.h + sqrt(a.h)")
    boxes = torch.tensor([[[0.0, 0, 1, 0]], [[0, 0, 5, 0]]])
    assert not any(each.any() for each in with_gradients(lambda *x: box_loss(*x, mine), *boxes))


def test_python_may_branch_on_options_and_refuse_them(uncompiled):
    @formula
    def mine(pair, mode=0, squared=False):
        if not 0 <= mode <= 2:
            raise ValueError(f"mode is 0, 1 or 2, not {mode}.")
        loss = 1 - pair.iou if mode == 0 else lookup("giou" if mode == 1 else "ciou")(pair)
        return loss**2 if squared else loss

    a, b = pairs(9, "cpu")
    for kind in (mine, json.loads(json.dumps(mine.to_data(), sort_keys=True))):
        for mode, name in enumerate(("iou", "giou", "ciou")):
            expected = box_loss(a, b, name)
            torch.testing.assert_close(box_loss(a, b, kind, mode=mode), expected)
            torch.testing.assert_close(box_loss(a, b, kind, mode=mode, squared=True), expected**2)
        for mode in (-1, 3):
            with pytest.raises(UserError, match="mode is 0, 1 or 2"):
                box_loss(a, b, kind, mode=mode)


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("return 1 if pair.iou > 0.5 else pair.iou", r"where\(condition"),
        ("return max(pair.iou, 0.1)", "minimum and maximum"),
        ("return (0 < pair.iou < 1) * pair.iou", "& | ~"),
        ("return np.exp(pair.iou)", "cannot call numpy"),
        ("return np.clip(pair.iou, 0, 1)", "cannot call numpy"),
        ("return np.array([pair.iou, 1]).sum()", "cannot call numpy"),
        ("return math.exp(pair.iou)", "cannot call numpy"),
        ("return torch.exp(pair.iou)", "cannot call numpy"),
        ("return pair.iou.clamp(min=0)", "cannot call numpy"),
        ("return pair.iou * torch.tensor(2.0)", "not a Tensor"),
        ("return pair.pred.width", "no 'width'.*x1 y1 x2 y2 w h"),
        ("return pair.giou", "no 'giou'.*intersection"),
        ("return pair.iou * math.inf", "must be finite"),
    ],
)
def test_a_mistake_gets_its_line_and_the_cure(tmp_path, monkeypatch, line, cure):
    monkeypatch.chdir(tmp_path)
    header = "import math, numpy as np, torch\nfrom mmdet_diou.formulas import formula\n"
    (tmp_path / "slips.py").write_text(f"{header}@formula\ndef slip(pair):\n    {line}\n")
    with pytest.raises(UserError, match=rf"(?s)slips.py, line 5, in the formula slip.*{cure}"):
        lookup("slips:slip")


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("pair.iou", "", "must return the loss"),
        ("return b.w", "", "does not depend on pair.pred"),
        ("return pair.iou", "gamma", "only options with defaults"),
        ("return pair.iou", "mode='fast'", "mode must be a finite number"),
        ("return pair.iou", "weight=1", "cannot be called 'weight'"),
        ("return pair.iou", "c=measured('objectsize', 1)", "Did you mean 'object_size'"),
        ("while n > 0: n = n - 1\n return a.w", "n=2", "a loop cannot depend on one"),
    ],
)
def test_a_bad_definition_is_refused(body, options, message):
    with pytest.raises(UserError, match=message):
        defined(body, options)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("siou", {"teta": 2}, "Did you mean 'theta'"),
        ("siou", {"theta": "4"}, "theta must be a finite number"),
        ("siou", {"theta": math.nan}, "theta must be a finite number"),
        ("nwd", {"constant": 0}, "constant must be above 0"),
        ("wiou", {"momentum": 2}, "momentum must be from 0 to 1"),
        ("ciou", {"alpha_gate": "no"}, "True or False"),
    ],
)
def test_a_bad_option_is_refused(kind, options, message):
    with pytest.raises(UserError, match=message):
        lookup(kind).bind(**options)


def test_numpys_numbers_are_numbers():
    mine = defined("return np.float32(2) * pair.iou * np.pi * exp(0)", "k=np.float32(2)")
    assert mine.bind(k=np.int64(3)).values == (3.0,)


def test_redefining_replaces_and_a_shipped_name_is_refused():
    first, second = defined("return 1 - pair.iou"), defined("return 2 - pair.iou")
    assert lookup("mine") is second and first.digest != second.digest
    for name in ("ciou", "SIoU", "mse", "own"):
        with pytest.raises(UserError, match="name of a shipped loss"):
            exec(f"@formula\ndef {name}(pair): return pair.iou", {"formula": formula})


def test_the_digest_follows_what_is_computed_and_not_the_layout():
    plain = defined("return k * a.w / b.w + pair.distance", "k=1")
    laid_out = defined(
        "r = pair.distance  # first\n unused = exp(r)\n return k*a.w/b.w + r", "k=1.0"
    )
    assert plain.digest == laid_out.digest
    assert plain.digest != defined("return k * a.w / b.w + pair.distance", "k=2").digest


def test_a_module_is_found_in_the_working_folder_and_read_again_once_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "edges", raising=False)
    (tmp_path / "edges.py").write_text(EDGE, "utf-8-sig")
    first = lookup("edges:edge")
    assert first is lookup("edges.py:edge") is lookup(f"{tmp_path}/edges.py:edge") is lookup("edge")
    (tmp_path / "edges.py").write_text(EDGE.replace("0.5", "0.7"))
    assert lookup("edges:edge").options == {"gamma": 0.7}
    (tmp_path / "broken.py").write_text("x = 1\nimport not_there_at_all\n")
    for kind, message in {
        "edges:egde": "Did you mean 'edge'",
        "egdes:edge": "no module 'egdes'",
        ":edge": "no module ''",
        "broken:edge": "broken, line 2 fails: ModuleNotFoundError",
        "egde": "Did you mean 'edge'",
    }.items():
        with pytest.raises(UserError, match=message):
            lookup(kind)


def test_a_config_carries_the_formula_to_a_process_without_it_torch_or_numba():
    mine = defined("return abs(a.w - b.w) / c", "c=measured('object_size', 9)")
    part = {"type": "mmdet_diou.Overlaps", "kind": "mine"}
    formulas.embed(part)
    assert formulas.unset_measures(part) == {"c": "object_size"}
    assert formulas.unset_measures(mine.config(c=3)) == formulas.unset_measures({"type": []}) == {}
    assert pickle.loads(pickle.dumps(mine)).digest == mine.digest
    script = (
        f"import sys; from mmdet_diou import formulas; print(formulas.of_config({part}).digest);"
        "assert not {'torch', 'numba', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == mine.digest


@pytest.mark.parametrize(
    "damage",
    [
        {"graph": "pred 0; neg 0"},
        {"graph": "pred 0; neg 1; return 1"},
        {"graph": "pred 4; return 0"},
        {"graph": "pred 0; option 7; add 0 1; return 2"},
        {"graph": "pred 0; print(1) 0; return 1"},
        {"graph": "pred 0; constant print(1); add 0 1; return 2"},
        {"graph": "pred 0; constant nan; add 0 1; return 2"},
        {"graph": "pred 0; return 0 0"},
        {"graph": ""},
        {"graph": None},
        {"name": "a b"},
        {"colour": "red;"},
        {"options": 3},
        {"measures": {"theta": "size"}},
    ],
)
def test_a_damaged_stored_formula_is_refused(damage):
    with pytest.raises(UserError, match="damaged"):
        lookup(lookup("siou").to_data() | damage)
