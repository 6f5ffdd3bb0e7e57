"""Trains with each trainer, its TensorBoard logger and gpualloc's callback, and reads the files back."""

from pathlib import Path

import forking
import lightning
import pytorch_lightning
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import Trainer, TrainerCallback, TrainingArguments

import gpualloc

EXAMPLES = [{"features": torch.ones(256)}] * 24
#: What PyTorch said just before each time that the callback logged.
own_figures = []


def note(step, parameters):
    figures = {"torch/live_bytes": torch.cuda.memory_allocated(), "torch/peak_bytes": torch.cuda.max_memory_allocated()}
    own_figures.append([step, {**figures, "parameters/live_bytes": sum(one.nbytes for one in parameters)}])


def read_back(folder):
    (path,) = {file.parent for file in Path(folder).rglob("events.out.tfevents.*")}
    events = EventAccumulator(str(path)).Reload()
    return {tag: [[event.step, event.value] for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256))

    def forward(self, features):
        return {"loss": self.layers(features).sum()}


def with_transformers():
    class Witness(TrainerCallback):
        def on_log(self, args, state, control, model, **kwargs):
            note(state.global_step, model.parameters())

    settings = dict(per_device_train_batch_size=2, max_steps=4, logging_steps=2, save_strategy="no", disable_tqdm=True)
    arguments = TrainingArguments("transformers", report_to="tensorboard", **settings)
    trainer = Trainer(
        Model(), arguments, train_dataset=EXAMPLES, callbacks=[Witness(), gpualloc.transformers.Callback()]
    )
    trainer.train()
    return {"files": read_back("transformers"), "history": trainer.state.log_history}


def with_lightning(package=lightning):
    class Lit(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            loss = self.model(**batch)["loss"]
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    class Witness(package.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if index % 4 == 3:
                note(trainer.global_step - 1, module.parameters())

    settings = dict(devices=1, max_steps=4, log_every_n_steps=2, accumulate_grad_batches=2, enable_progress_bar=False)
    callbacks = [Witness(), gpualloc.lightning.Callback()]
    trainer = package.Trainer(
        default_root_dir=package.__name__, callbacks=callbacks, enable_checkpointing=False, **settings
    )
    trainer.fit(Lit(), torch.utils.data.DataLoader(EXAMPLES, batch_size=2))
    return {"files": read_back(package.__name__)}


def with_pytorch_lightning():
    return with_lightning(pytorch_lightning)


forking.run(globals(), lambda result: {**result, "own": own_figures})
