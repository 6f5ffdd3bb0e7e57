"""After arcee-ai/PruneMe 7. Card: 4GiB.

Cause: `outputs` still holds the previous batch's logits and hidden states while the next batch runs.
Fix: Delete outputs once the last tokens have been taken from it.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv

with torch.device("cuda"):
    embedding, head = nn.Embedding(32000, 1024), nn.Linear(1024, 32000)
    blocks = [nn.Sequential(nn.Linear(1024, 2048), nn.SiLU(), nn.Linear(2048, 1024)) for _ in range(24)]


@torch.no_grad()
def run(tokens):
    hidden = [embedding(tokens)]
    for block in blocks:
        hidden.append(hidden[-1] + block(hidden[-1]))
    return {"logits": head(hidden[-1]), "hidden": hidden}


similarities = []
for _ in range(6):
    outputs = run(torch.randint(32000, (8, 1024), device="cuda"))
    last = torch.stack([states[:, -1] for states in outputs["hidden"]])
    if FIXED:
        del outputs
    similarities.append(F.cosine_similarity(last[:-4], last[4:], dim=-1).mean(1).tolist())
