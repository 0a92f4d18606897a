import numpy as np
from PIL import Image, ImageColor

from mmdet_diou.report.palette import LOSS_COLOURS
from mmdet_diou.report.trajectory_pictures import Trajectories
from mmdet_diou.simulation.settings import Settings


def test_the_animation_moves_each_loss_in_its_own_colour_and_row(tmp_path):
    Trajectories(Settings("paper")).draw_animation(tmp_path / "a.gif")

    def horizontal_start_centres(animation, frame):
        animation.seek(frame)
        pixels = np.asarray(animation.convert("RGB"))
        middle_column = pixels[:, animation.width * 42 // 100 : animation.width * 68 // 100]
        inks = (ImageColor.getrgb(LOSS_COLOURS[loss]) for loss in ("giou", "diou"))
        return np.array([np.argwhere((middle_column == ink).all(-1)).mean(0) for ink in inks])

    with Image.open(tmp_path / "a.gif") as animation:
        assert animation.n_frames > 50
        first = horizontal_start_centres(animation, 0)
        last = horizontal_start_centres(animation, animation.n_frames - 1)
    (giou_row, _), (diou_row, _) = first
    assert giou_row + 100 < diou_row
    # With the authors' update GIoU stalls beside the target, and DIoU crosses over to it.
    (_, giou_moved), (_, diou_moved) = last - first
    assert abs(giou_moved) < 40 < 100 < diou_moved
