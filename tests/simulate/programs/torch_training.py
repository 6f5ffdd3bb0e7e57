"""Trains a small transformer as people do, and prints what PyTorch counted."""

import json

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.Sequential(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 100)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler()
tokens = torch.utils.data.TensorDataset(torch.randint(100, (16, 32)))
loader = torch.utils.data.DataLoader(tokens, 8, num_workers=1, pin_memory=True, multiprocessing_context="fork")

with torch.profiler.profile(profile_memory=True) as profile:
    for (batch,) in loader:
        batch = batch.cuda(non_blocking=True)
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

try:
    torch.empty(17 << 30, dtype=torch.uint8, device="cuda")
    refused = False
except torch.OutOfMemoryError:
    refused = True

properties = torch.cuda.get_device_properties(1)
account = {
    "parameter_bytes": sum(parameter.nbytes for parameter in model.parameters()),
    "live_bytes": torch.cuda.memory_allocated(),
    "profiled": any(event.device_memory_usage for event in profile.events()),
    "refused": refused,
    "loss": loss.item(),
    "copied": torch.tensor([1, 2, 3]).to("cuda:0").to("cuda:1").tolist(),
    "card": [properties.total_memory, properties.major, properties.multi_processor_count],
}
print(json.dumps(account))
