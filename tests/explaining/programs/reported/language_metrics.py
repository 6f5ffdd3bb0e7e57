"""After huggingface/transformers 15466. Card: 4GiB.

Cause: `evaluate` concatenates the full logits of every batch into `gathered`, though the metric needs only the argmax.
Fix: Reduce each batch's logits before they are gathered.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv

VOCABULARY = 30522


@torch.no_grad()
def evaluate(model, batches, metric, preprocess=None):
    model.eval()
    gathered = None
    for tokens in batches:
        logits = model(tokens.cuda())
        if preprocess:
            logits = preprocess(logits)
        gathered = logits if gathered is None else torch.cat([gathered, logits])
    return metric(gathered.cpu(), torch.cat(batches))


def accuracy(predictions, labels):
    guesses = predictions if predictions.ndim == 2 else predictions.argmax(-1)
    return (guesses == labels).float().mean().item()


with torch.device("cuda"):
    layer = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512))
    model = nn.Sequential(nn.Embedding(VOCABULARY, 512), layer, nn.Linear(512, VOCABULARY))
validation = [torch.randint(VOCABULARY, (8, 128)) for _ in range(40)]
print(evaluate(model, validation, accuracy, (lambda logits: logits.argmax(-1)) if FIXED else None))
