"""Trains with each trainer, its TensorBoard logger and gpualloc's callback, and reads the files back."""

from pathlib import Path

import forking
import lightning
import pytorch_lightning
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.integrations import TensorBoardCallback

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
    return {"files": read_back("transformers")}


def beside_transformers():
    """What a trainer keeps and says with the callback and without, through training, resuming and evaluating."""

    class Logger(TensorBoardCallback):
        """DVCLive's and W&B's count a step for each call."""

        def on_log(self, args, state, control, logs, **kwargs):
            calls.append(sorted(logs))

    def train(folder, callbacks, resume):
        settings = dict(max_steps=4 if resume else 2, logging_steps=1, eval_strategy="steps", save_steps=2)
        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=99))
        data = [{"input_ids": torch.arange(16), "labels": torch.arange(16)}] * 8
        arguments = TrainingArguments(folder, disable_tqdm=True, **settings)
        trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Logger(), *callbacks])
        results = [trainer.train(resume_from_checkpoint=resume).metrics, trainer.evaluate()]
        trainer.create_model_card(model_name="model")
        keys = [sorted(entry) for entry in [*results, *trainer.state.log_history]]
        return {"keys": keys, "card": Path(folder, "README.md").read_text()}

    seen = {}
    for folder, callbacks in [("without", []), ("with", [gpualloc.transformers.Callback()])]:
        calls = []
        seen[folder] = {"trainer": [train(folder, callbacks, resume) for resume in (False, True)], "calls": calls}
    return seen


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


def with_two_optimizers():
    """Each batch adds 2 to `global_step`, and 1 to the axis of the logs."""

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.automatic_optimization = Model(), False

        def training_step(self, batch):
            loss = self.model(**batch)["loss"]
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()
            self.log("loss", loss, on_step=True, on_epoch=True)

        def validation_step(self, batch):
            self.log("validation", self.model(**batch)["loss"])

        def configure_optimizers(self):
            return [torch.optim.SGD(self.model.layers[index].parameters()) for index in (0, 2)]

    settings = dict(devices=1, max_epochs=2, log_every_n_steps=3, val_check_interval=5, enable_progress_bar=False)
    trainer = lightning.Trainer(default_root_dir="two", callbacks=[gpualloc.lightning.Callback()], **settings)
    batches = torch.utils.data.DataLoader(EXAMPLES[:14], batch_size=2)
    trainer.fit(Lit(), batches, batches)
    return {"files": read_back("two")}


forking.run(globals(), lambda result: {**result, "own": own_figures})
