import pytest
import torch

from mmdet_diou.models.heads.background import background_losses, may_score_above
from tests.models.heads import scenes

LOGITS = pytest.mark.parametrize(
    ("width", "scale", "channels_last"),
    [(2, 1, True), (4, 300, False), (21, 3, True), (21, 30, False), (81, 1e-3, True)],
)


def logits_and_log_scores(width, scale, channels_last):
    """Maps of more than one tile of cells, of less, and of a single cell."""
    options = dict(scale=scale, channels_last=channels_last)
    maps = scenes.random_maps(2, (96, 136), [8, 32, 200], [2 * width, 3 * width, width], **options)
    rows = torch.cat([level.movedim(1, 3).reshape(2, -1, width) for level in maps], 1)
    return maps, rows.detach().double().log_softmax(2)


@LOGITS
def test_losses_are_the_backgrounds_cross_entropy(path, width, scale, channels_last):
    maps, log_scores = logits_and_log_scores(width, scale, channels_last)
    expected = -log_scores[..., -1].float()
    torch.testing.assert_close(background_losses(maps, width), expected, rtol=1e-6, atol=5e-7)


@LOGITS
@pytest.mark.parametrize("threshold", [0, 0.01, 0.6])
def test_no_prior_with_a_passing_score_is_ruled_out(path, width, scale, channels_last, threshold):
    maps, log_scores = logits_and_log_scores(width, scale, channels_last)
    likely, best = may_score_above(maps, width, threshold), log_scores[..., :-1].amax(2)
    assert likely[best.exp() > threshold].all()
    assert not likely[(best - log_scores[..., -1]).exp() < 0.99 * threshold].any()
