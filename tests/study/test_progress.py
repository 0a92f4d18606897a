from types import SimpleNamespace

import pytest
from mmengine import ConfigDict

from mmdet_diou.study.progress import Lines


def job(key, **loop):
    return SimpleNamespace(run=SimpleNamespace(key=key), cfg=ConfigDict(train_cfg=loop))


@pytest.mark.parametrize(("resumed_at", "left"), [(0, "41 hours"), (12_000, "31 hours")])
def test_after_a_minute_a_study_says_once_how_long_it_will_take(resumed_at, left, capsys):
    """Two of four runs are under way, and each takes a step in three seconds.

    That leaves 40 and 30 hours. The second run's last step comes in just after the minute.
    """
    now = 0
    lines, jobs = Lines(lambda: now), [job(key, max_epochs=300) for key in "abc"]
    lines.queued([*jobs, job("d", max_iters=9)])
    for step in range(50):
        now = 3 * step
        for each in jobs[:2]:
            lines.progressed(each, resumed_at + step, 24_000)
    assert capsys.readouterr().err.splitlines() == [
        "4 run(s) to do, of 300 epoch(s) or 9 step(s)",
        f"At this pace, about {left} are left.",
    ]
