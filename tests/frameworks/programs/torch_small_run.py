"""Three steps of training, short enough for an emulator. It prints PyTorch's own account."""

import json
import os

import torch

model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 512)).cuda()  # weights
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(16384, 512, device="cuda")).sum().backward()  # passes
    optimizer.step()  # update

state = [tensor for one in optimizer.state.values() for tensor in one.values() if tensor.is_cuda]
tensors = dict(parameters=list(model.parameters()), gradients=[one.grad for one in model.parameters()], optimizer=state)
sizes = {name: sum(tensor.nbytes for tensor in group) for name, group in tensors.items()}
account = dict(sizes=sizes, live=torch.cuda.memory_allocated(), peak=torch.cuda.max_memory_allocated())
print(json.dumps(account), flush=True)
# An orderly end would free the tensors.
os._exit(0)
