"""Trains two models from files of one name, and waits for a line. The test writes those files beside a copy of this."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from dec import model as decoder
from edited import hold
from enc import model as encoder
from loader import load

with ThreadPoolExecutor(1) as pool:
    loaded = pool.submit(load).result()
held = hold()
Path(sys.modules["edited"].__file__).write_text("\n\n\nthis_never_ran()\n")

model = torch.nn.Sequential(encoder.build(), decoder.build())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    model(torch.ones(8, 1024, device="cuda")).sum().backward()
    optimizer.step()
print(json.dumps(sum(one.nbytes for one in model.parameters())), flush=True)
input()
