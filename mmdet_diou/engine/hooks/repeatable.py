"""Make each epoch a function of the seed, its number and the checkpoint before it."""

from functools import partial

import numpy as np
from mmengine import dist
from mmengine.dataset import worker_init_fn
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner, set_random_seed

from mmdet_diou.registry import HOOKS


@HOOKS.register_module()
class RepeatableEpochsHook(Hook):
    """With it, a resumed run ends with the weights of an unbroken one."""

    priority = "ABOVE_NORMAL"

    def before_train_epoch(self, runner: Runner) -> None:
        if not isinstance(runner.train_loop, EpochBasedTrainLoop):
            return
        entropy = np.random.SeedSequence([runner.seed, runner.epoch, runner.rank])
        seed = int(entropy.generate_state(1)[0]) >> 1  # mmengine adds worker numbers to it
        set_random_seed(seed)

        # Under mmengine's own Runner, workers start each epoch with the run's seed, and so would
        # replay one augmentation.
        loader = runner.train_dataloader
        if getattr(loader.worker_init_fn, "func", None) is worker_init_fn:
            loader.worker_init_fn = partial(loader.worker_init_fn, seed=seed)

        # A checkpoint holds no gradients, so accumulation must end with the epoch.
        runner.optim_wrapper.initialize_count_status(runner.model, 0, len(loader))
        accumulated = getattr(runner.optim_wrapper, "_accumulative_counts", 1)
        runner.message_hub.update_info("iters_per_step", accumulated)

    def after_train_epoch(self, runner: Runner) -> None:
        # The checkpoint gets rank 0's batch statistics; every rank must score with the same.
        for buffer in runner.model.buffers():
            dist.broadcast(buffer)
