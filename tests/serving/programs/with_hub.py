"""Runs a command beside a stand-in for the Hub, which has Llama 8B as `a/llama`. Both share a network namespace."""

import os
import subprocess
import sys

from harness import llama
from harness.stand_in_hub import TOKEN, File, Hub

hub = Hub()
hub.repositories["a/llama"] = {name: File(*file) for name, file in llama.files().items()}
done = subprocess.run(sys.argv[1:], env=os.environ | {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN}, check=False)
hub.close()
sys.exit(done.returncode if hub.sent_bytes < 1 << 20 else f"{hub.sent_bytes} bytes were downloaded")
