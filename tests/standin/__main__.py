"""Run pytest on a stand-in CUDA device: `python -m tests.standin tests/standin/on_cuda_ops.py`.

The stand-in shows that code takes its CUDA branches and keeps its tensors on one device, under the
real autocast and GradScaler. It says nothing of CUDA's kernels, their speed, streams or NCCL.
"""

import os
import sys

# Compiling needs a real GPU, so what torchvision hands to torch.compile runs as it is written.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # No kernel must reach a real GPU with these tensors.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest

from tests.standin.device import install

install()
sys.exit(pytest.main(sys.argv[1:]))
