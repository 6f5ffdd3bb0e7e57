"""After cavalleria/cavaface 4. Card: 2GiB.

Cause: `checkpoint` is loaded onto the GPU and stays there after its weights are copied into the model.
Fix: Delete checkpoint once it has been applied.
"""

import sys
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv

with torch.device("cuda"):
    blocks = [nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(20)]
    model = nn.Sequential(*blocks, nn.Linear(2048, 512))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

with tempfile.TemporaryFile() as file:
    # Stands for the file that an earlier run wrote.
    torch.save({"epoch": 3, "backbone": model.state_dict()}, file)
    file.seek(0)
    checkpoint = torch.load(file)
model.load_state_dict(checkpoint["backbone"])
first_epoch = checkpoint["epoch"]
if FIXED:
    del checkpoint

for _ in range(first_epoch, 8):
    faces = torch.randn(5120, 2048, device="cuda")
    loss = F.cross_entropy(model(faces), torch.randint(512, (5120,), device="cuda"))
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()
