"""Saves and reloads as training scripts do. Some of these writers do without the C library."""

import numpy
import torch
from safetensors.torch import load_file, save_file

torch.save({"steps": torch.arange(4)}, "model.pt")
save_file({"steps": torch.load("model.pt")["steps"]}, "model.safetensors")
data = numpy.memmap("corpus.bin", dtype="uint8")
data[0] = 7
data.flush()
batches = torch.utils.data.DataLoader(load_file("model.safetensors")["steps"], batch_size=2, num_workers=1)
print([batch.tolist() for batch in batches], numpy.fromfile("corpus.bin", dtype="uint8").tolist())
