"""A few steps of training a small transformer, to have something to look at.

gpualloc run --html run.html -- python examples/train.py
"""

import torch

layer = torch.nn.TransformerEncoderLayer(d_model=2048, nhead=16, dim_feedforward=8192, batch_first=True)
model = torch.nn.TransformerEncoder(layer, num_layers=6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(16, 512, 2048, device="cuda")

for _ in range(5):
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
