"""A few steps of training a small transformer, to have something to look at.

gpualloc run --html run.html -- python examples/train.py
gpualloc fit -- python examples/train.py --batch-size {}
"""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
batch_size = parser.parse_args().batch_size

layer = torch.nn.TransformerEncoderLayer(d_model=2048, nhead=16, dim_feedforward=8192, batch_first=True)
model = torch.nn.TransformerEncoder(layer, num_layers=6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(batch_size, 512, 2048, device="cuda")

for _ in range(5):
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
