import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.structures import InstanceData

from mmdet_diou.models.heads.max_iou_assignment import assign_batch
from mmdet_diou.models.heads.objects import Objects
from tests.models.heads import scenes

# On a coarse grid, overlaps tie with each other and with the thresholds, and some boxes are flat.
CORNERS, SIDES = st.integers(-8, 40).map(lambda n: 2 * n), st.integers(0, 20).map(lambda n: 2 * n)
BOXES = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), CORNERS, CORNERS, SIDES, SIDES)
IMAGES = st.tuples(st.lists(BOXES, max_size=12), st.lists(BOXES, max_size=2), st.integers(1, 5))
ASSIGNERS = st.builds(
    MaxIoUAssigner,
    pos_iou_thr=st.sampled_from([0.25, 0.5, 0.7]),
    neg_iou_thr=st.sampled_from([0.3, 0.5, (0.1, 0.4)]),
    min_pos_iou=st.sampled_from([0.0, 0.25]),
    gt_max_assign_all=st.booleans(),
    ignore_iof_thr=st.sampled_from([-1, 0.5]),
    ignore_wrt_candidates=st.booleans(),
    match_low_quality=st.booleans(),
)


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(assigner=ASSIGNERS, images=st.lists(IMAGES, min_size=1, max_size=3))
def test_every_prior_gets_what_mmdets_assigner_gives_it(path, assigner, images):
    generator = scenes.ssd_head().prior_generator
    priors = torch.cat(generator.grid_priors([(8, 8), (4, 4), (2, 2)], device="cpu"))
    truth, ignored = ([scenes.instances(image[kind]) for image in images] for kind in (0, 1))
    usable = torch.stack([torch.arange(len(priors)) % image[2] == image[2] - 1 for image in images])
    batch = (Objects.of(each, priors.device) for each in (truth, ignored))
    matched = assign_batch(assigner, priors, usable, *batch)

    first_object = 0
    for found, takes_part, objects, ignore in zip(matched, usable, truth, ignored, strict=True):
        expected = assigner.assign(InstanceData(priors=priors[takes_part]), objects, ignore).gt_inds
        expected = torch.where(expected > 0, expected + first_object, expected) - 1
        assert found[takes_part].tolist() == expected.tolist()
        assert (found[~takes_part] == -2).all()
        first_object += len(objects)
