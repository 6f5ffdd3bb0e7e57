"""small_model.py BATCH STEPS: trains with a data loader, and saves and reloads a checkpoint."""

import sys

import torch

batch, steps = map(int, sys.argv[1:])
model = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 64)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
torch.save(model.state_dict(), "model.pt")
model.load_state_dict(torch.load("model.pt"))
for ids in torch.utils.data.DataLoader(range(batch * steps), batch_size=batch, num_workers=1):
    model(torch.empty(len(ids), 1024, 64, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
