import os

import torch
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
