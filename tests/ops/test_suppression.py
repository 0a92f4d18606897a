import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_diou.errors import UserError
from mmdet_diou.ops import inputs, nms, nms_tensors, suppress
from tests.ops import references
from tests.ops.nms_cases import NMSCases, chain
from tests.ops.test_loss import PROPERTY

VARIANTS = ("greedy", "weighted", "score_penalty", "score_penalty_distance")


class TestKnownCases(NMSCases):
    keep = staticmethod(nms)


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes a few hundred boxes cross tiles as tens of thousands would."""
    monkeypatch.setattr(nms_tensors, "_TILE", 97)


def candidates(device, *arguments, **options):
    return [each.to(device) for each in references.candidates(*arguments, **options)]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("layout", ["spread", "clustered"])
@pytest.mark.parametrize("classes", [1, 7])
@pytest.mark.parametrize(
    ("kind", "beta"),
    [
        ("iou", 1),
        ("giou", 1),
        ("diou", 1),
        ("diou", 0.6),
        ("diou", 0.2),
        ("diou", 2),
        ("ciou", 0.6),
    ],
)
def test_equals_the_plain_greedy_loop(device, layout, classes, kind, beta):
    boxes, scores, labels = candidates(device, layout, 500, classes, dtype=torch.float64)
    arguments = (boxes, scores, 0.2 if layout == "spread" else 0.55, labels, kind, beta)
    expected = references.matrix_nms(*arguments)[2]
    assert 20 < len(expected) < 500
    assert torch.equal(nms(*arguments), expected)
    assert torch.equal(nms(*arguments, max_num=20), expected[:20])


class TestPlainNMSByTorchvisionsKernel(NMSCases):
    """The route that plain NMS takes on a GPU, against the compiled loop."""

    @pytest.fixture
    def device(self):
        pytest.importorskip("torchvision")
        return "cpu"

    @staticmethod
    def keep(boxes, scores, threshold, labels, **options):
        arguments = (boxes, scores, threshold, labels, "iou")
        expected = nms(*arguments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(inputs, "runs_compiled", lambda tensor: False)
            patch.setattr(nms_tensors, "_FUSED_DEVICES", ("cpu",))
            patch.setattr(nms_tensors, "_FUSED_MOST_CLASSES", 20)
            if len(boxes):
                patch.delattr(nms_tensors.Candidates, "_overlaps")
            assert torch.equal(nms(*arguments), expected)
        return nms(boxes, scores, threshold, labels, **options)


def test_the_matrix_reference_is_greedy():
    boxes, scores, labels = references.candidates("clustered", 300, 3)
    arguments = (boxes, scores, 0.55, labels, "diou", 0.6)
    assert torch.equal(references.matrix_nms(*arguments)[2], references.greedy_nms(*arguments))


def test_plain_nms_equals_torchvision(device):
    theirs = pytest.importorskip("torchvision.ops").nms
    boxes, scores, _ = candidates(device, "spread", 2000)
    assert torch.equal(nms(boxes, scores, 0.3, kind="iou"), theirs(boxes, scores, 0.3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_threshold_at_the_very_iou_falls_as_in_torchvision(device, dtype):
    theirs = pytest.importorskip("torchvision.ops")
    first = references.spread_boxes(20, dtype=dtype)
    scores = torch.tensor([0.9, 0.8], dtype=dtype, device=device)
    for boxes in torch.stack([first, references.jittered(first, 0.4)], 1).to(device):
        iou = theirs.box_iou(boxes, boxes)[0, 1]
        for threshold, count in ((iou.item(), 2), (iou.nextafter(0 * iou).item(), 1)):
            assert len(theirs.nms(boxes, scores, threshold)) == count
            assert len(nms(boxes, scores, threshold, kind="iou")) == count


@PROPERTY
@given(
    st.lists(
        st.tuples(
            *[st.integers(0, 4)] * 2,
            *[st.integers(1, 4)] * 2,
            st.integers(-2, 2),
            st.integers(0, 1),
        ),
        min_size=1,
        max_size=40,
    ),
    st.sampled_from([0, 0.25, 0.5, 1]),
    st.sampled_from(["iou", "diou"]),
)
def test_equals_the_greedy_loop_among_ties_and_duplicates(device, rows, threshold, kind):
    rows = torch.tensor(rows, dtype=torch.float64, device=device)
    boxes = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1)
    arguments = (boxes, rows[:, 4], threshold, rows[:, 5].long(), kind)
    assert torch.equal(nms(*arguments), references.greedy_nms(*arguments))


@pytest.mark.usefixtures("small_tiles")
def test_a_chain_keeps_every_other_box(device):
    boxes, scores = (each.to(device) for each in chain(301))
    assert nms(boxes, scores, 0.5).tolist() == list(range(0, 301, 2))


class Operations(TorchDispatchMode):
    """Records each tensor operation's name, and the size of its result."""

    def __init__(self):
        super().__init__()
        self.names, self.sizes = [], []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.names.append(function.__name__)
        self.sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_a_chain_takes_the_tensor_path_no_more_operations_than_other_boxes(monkeypatch):
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    names = []
    for boxes, scores in (chain(300), references.candidates("spread", 300)[:2]):
        with Operations() as operations:
            nms(boxes, scores, 0.5)
        names.append(operations.names)
    assert names[0] == names[1]


@pytest.mark.slow
def test_runs_inside_a_compiled_function():
    boxes, scores, _ = references.candidates("clustered", 100)
    compiled = torch.compile(lambda: boxes[nms(boxes * 2, scores, 0.5, beta=0.6)], backend="eager")
    assert torch.equal(compiled(), boxes[nms(boxes, scores, 0.5, beta=0.6)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_scores_are_ordered_as_torch_sorts_them(device, dtype):
    odd = [-0.0, 0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1e-30, -1e-30, 1, 1 + 1e-12]
    drawn = torch.randn(200, dtype=dtype, generator=torch.Generator().manual_seed(0))
    mixed = torch.cat([torch.tensor(odd, dtype=dtype), drawn])
    # The sort goes one way for few scores, another for many, and a third for few that are close.
    for scores in (mixed, mixed[:20], drawn.sigmoid().repeat(2), mixed.repeat(10), 1 + mixed / 1e5):
        if len(scores) < 1000 or inputs.runs_compiled(scores.to(device)):
            keep = nms(torch.zeros(len(scores), 4, device=device), scores.to(device), 0.5)
            assert keep.tolist() == scores.argsort(descending=True, stable=True).tolist()


@pytest.mark.parametrize(
    "names", [(-1, 0, 1), (0, 2**40, -(2**62)), (5000, 5001, 70_000), (0.0, 1.0, 2.0)]
)
def test_labels_are_only_names(device, names):
    boxes, scores, labels = candidates(device, "spread", 300, 3)
    renamed = torch.tensor(names, device=device)[labels]
    assert torch.equal(nms(boxes, scores, 0.1, renamed), nms(boxes, scores, 0.1, labels))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_box_that_is_not_finite_is_kept_and_touches_no_other(device, variant):
    rows = [[math.nan, 0, 9, 9], [0, 0, 9, 9], [0, 0, math.inf, 9], [0, 0, 9, 9]]
    scores = torch.tensor([0.9, 0.8, 0.7, 0.6], device=device)
    boxes, kept, keep = suppress(torch.tensor(rows, device=device), scores, 0.5, variant=variant)
    assert keep.tolist() == [0, 1, 2]
    assert torch.equal(kept, scores[:3]) and boxes[1].tolist() == rows[1]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("kind", "beta"), [("iou", 1), ("diou", 1), ("diou", 0.6)])
@pytest.mark.parametrize(("classes", "threshold"), [(1, 0.45), (4, 0.45), (4, 0.85)])
def test_variants_equal_their_matrix_form(device, variant, kind, beta, classes, threshold):
    boxes, scores, _ = candidates(device, "clustered", 400, dtype=torch.float64)
    # Every cluster holds every class, so classes that were not kept apart would show.
    labels = torch.arange(400, device=device) % classes
    arguments = (boxes, scores, threshold, labels, kind, beta)
    expected = references.matrix_nms(*arguments, variant)
    torch.testing.assert_close(suppress(*arguments, variant=variant), expected, atol=1e-10, rtol=0)
    first = suppress(*arguments, variant=variant, max_num=9)
    torch.testing.assert_close(first, [each[:9] for each in expected])


def test_inputs_of_any_strides_and_types(device):
    boxes, scores, labels = candidates(device, "clustered", 200, 3)
    expected = nms(boxes, scores, 0.5, labels)
    table = torch.cat([boxes, scores[:, None], labels[:, None]], 1).requires_grad_()
    assert torch.equal(nms(table[:, :4], table[:, 4], 0.5, table[:, 5]), expected)
    narrow = labels.to(torch.uint8)
    assert torch.equal(
        nms(boxes.T.contiguous().T, torch.nn.Parameter(scores), 0.5, narrow), expected
    )
    assert torch.equal(nms(boxes, scores, 0.5, labels[:1].expand(200)), nms(boxes, scores, 0.5))


def test_scores_with_no_memory_are_refused():
    with pytest.raises(NotImplementedError, match="meta"):
        nms(torch.ones(3, 4), torch.ones(3, device="meta"), 0.5)


def test_variants_on_two_boxes_worked_by_hand(device):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9]], device=device)
    scores = torch.tensor([0.9, 0.8], device=device)

    def run(variant):
        return [each.tolist() for each in suppress(boxes, scores, 0.5, kind="iou", variant=variant)]

    bottom = (0.9 * 10 + 0.9 * 0.8 * 9) / (0.9 + 0.9 * 0.8)
    assert run("weighted")[0] == [pytest.approx([0, 0, 10, bottom])]
    factor = math.exp(-0.81 / 0.2)
    assert run("score_penalty")[1] == pytest.approx([0.9, 0.8 * factor], rel=1e-5)
    with_distance = 0.8 * (factor + (0.25 / 200) ** 0.6)
    assert run("score_penalty_distance")[1] == pytest.approx([0.9, with_distance], rel=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("count", [0, 100])
def test_variants_keep_precision_and_leave_their_inputs_alone(device, variant, count):
    boxes, scores, labels = candidates(device, "clustered", count, 2)
    given = boxes.half(), scores.bfloat16()
    result = suppress(*given, 0.45, labels, variant=variant)
    assert torch.equal(given[0], boxes.half()) and torch.equal(given[1], scores.bfloat16())
    wide = suppress(given[0].float(), given[1].float(), 0.45, labels, variant=variant)
    torch.testing.assert_close(result, (wide[0].half(), wide[1].bfloat16(), wide[2]))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_tensor_path_holds_no_more_than_a_tile(variant, monkeypatch):
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    boxes, scores, _ = references.candidates("spread", 400)
    with Operations() as operations:
        suppress(boxes, scores, 0.45, variant=variant)
    # The bits for the host have one more row, and are padded to whole bytes.
    assert 97 * 97 <= max(operations.sizes) <= 98 * 104


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracing_is_refused_rather_than_frozen():
    boxes, scores, _ = references.candidates("spread", 5)
    with pytest.raises(UserError, match="exported"):
        torch.jit.trace(lambda *given: nms(*given, 0.5), (boxes, scores))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iou_threshold": 45}, "from 0 to 1, not 45"),
        ({"iou_threshold": math.nan}, "from 0 to 1"),
        ({"iou_threshold": "0.5"}, "from 0 to 1"),
        ({"beta": 0}, "kind='iou'"),
        ({"kind": "dio"}, "Did you mean 'diou'"),
        ({"variant": "weigted"}, "Did you mean 'weighted'"),
        ({"boxes": torch.ones(3, 5)}, r"\(3, 5\)"),
        ({"scores": torch.ones(2)}, r"\(2,\)"),
        ({"labels": torch.ones(3, 1)}, r"\(3, 1\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    good = {"boxes": torch.ones(3, 4), "scores": torch.ones(3), "iou_threshold": 0.5}
    with pytest.raises(UserError, match=message):
        suppress(**good | arguments)
