"""Peaks that people have published for real cards, and the programs that rebuild them.

docs/accuracy.md has the sources. `python -m harness.published [GROUP...]` prints each beside the simulator's.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import environments, frameworks, programs
from harness.binary import GIB, Gpualloc


@dataclass
class Group:
    program: str
    environment: str
    card: str
    # By scenario.
    published_bytes: dict

    def simulate(self, gpualloc):
        """By scenario, the simulator's bytes and the codes of its doubts."""
        command = environments.python(self.environment), programs.path(f"simulate/{self.program}")
        run = gpualloc.run(
            *command,
            *self.published_bytes,
            machine=self.card,
            flags=["--protect"],
            timeout=900,
        )
        return {
            name: (account["result"], [doubt["code"] for doubt in process.get("doubts", [])])
            for name, (account, process) in frameworks.accounts(run).items()
        }


def gib(figures):
    return {name: figure * GIB for name, figure in figures.items()}


GROUPS = {
    "gpt": Group(
        "published_gpt.py", "torch-old", "a100-80gb", gib(dict(float32=26.2617, bfloat16=13.7871, fused=5.9004))
    ),
    "compiled": Group("published_gpt.py", "stack", "a100-80gb", gib(dict(compiled=6.1875))),
    "lora": Group("published_lora.py", "stack", "a100-40gb", dict(bfloat16=4.82e9, nf4=3.78e9)),
    "vae": Group(
        "published_vae.py",
        "stack",
        "rtx4090",
        gib(
            {
                "decode 512": 1.274,
                "decode 1024": 4.369,
                "decode 2048": 16.754,
                "encode 1024": 2.879,
                "encode 1536": 6.179,
            }
        ),
    ),
    "gpumemnet": Group(
        "published_classifiers.py",
        "stack",
        "a100-40gb",
        {
            "gpumemnet resnet50 1000 32 224": 4_019_191_808,
            "gpumemnet resnet50 1000 128 224": 14_356_054_016,
            "gpumemnet vgg16 1000 32 224": 7_122_976_768,
            "gpumemnet vgg16 1000 128 224": 24_095_227_904,
        },
    ),
    "xmem": Group(
        "published_classifiers.py",
        "stack",
        "rtx3090",
        {"xmem convnext_tiny 1000 200 86": 3_319_791_616, "xmem mnasnet1_0 10 300 86": 3_238_002_688},
    ),
}

if __name__ == "__main__":
    for group in map(GROUPS.__getitem__, sys.argv[1:] or GROUPS):
        with tempfile.TemporaryDirectory() as folder:
            for name, (size, doubts) in group.simulate(Gpualloc(Path(folder))).items():
                real = group.published_bytes[name]
                print(
                    name,
                    f"{real / GIB:.3f} GiB",
                    f"{size / GIB:.3f} GiB",
                    f"{size / real - 1:+.2%}",
                    *doubts,
                    sep=" | ",
                )
