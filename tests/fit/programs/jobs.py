"""jobs.py NAME BATCH: whole jobs for a card of 2 GiB, most of which need more later than in their first steps."""

import itertools
import math
import random
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

WORDS, BATCH = 32_000, int(sys.argv[2])
random.seed(0)
torch.manual_seed(0)


def lengths(count, longest_at):
    usual = [random.randint(20, 120) for _ in range(count)]
    return [*usual[:longest_at], 700, *usual[longest_at:]]


def padded(rows):
    tokens = torch.ones(len(rows), max(rows), dtype=torch.long)
    return {"input_ids": tokens, "labels": tokens}


def loader(rows, **options):
    return DataLoader(rows, batch_size=BATCH, collate_fn=padded, **options)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(WORDS, 64, device="cuda"), nn.Linear(64, WORDS, device="cuda")

    def forward(self, input_ids, labels):
        # A real model's step has this many kernels, and they decide when a job is shortened.
        torch._foreach_add_([self.head.bias.data[::2]] * 450, 1)
        logits = self.head(self.table(input_ids.cuda()))
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.cuda().flatten()), "logits": logits}


def started():
    model = Model()
    return model, torch.optim.AdamW(model.parameters())


def take_step(model, optimizer, batch):
    model(**batch)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()


def train(batches, after_step=lambda _model, _step: None, epochs=1, after_epoch=lambda _model: None, accumulated=1):
    model, optimizer = started()
    for _ in range(epochs):
        for step, batch in enumerate(batches, 1):
            model(**batch)["loss"].backward()
            if step % accumulated == 0:
                optimizer.step()
                optimizer.zero_grad()
            after_step(model, step)
        after_epoch(model)


@torch.no_grad()
def evaluate(model, batches):
    return [model(**batch)["logits"] for batch in batches]


def equal_batches():
    train(loader([400] * 300))


def no_loader():
    train(padded([400] * BATCH) for _ in range(50))


def longest_early():
    train(loader(lengths(600, 300)))


def longest_late():
    train(loader(lengths(15_000, 14_000)))


def shuffled_by_workers():
    train(loader(lengths(800, 0), shuffle=True, num_workers=1), epochs=2)


def accumulation():
    train(loader(lengths(1000, 900)), accumulated=4)


def evaluation_at_a_step():
    train(loader([100] * 600 * BATCH), lambda model, step: step % 500 or evaluate(model, loader([250] * 10 * BATCH)))


def evaluation_after_epochs():
    held_out = loader([250] * 10 * BATCH)
    train(loader([100] * 2500 * BATCH), epochs=2, after_epoch=lambda model: evaluate(model, held_out))


def inference():
    model = Model().eval()
    for batch in loader(lengths(300, 250)):
        evaluate(model, [batch, batch, batch])


def sampling_at_a_late_step():
    def sample(model, step):
        if step % 2600 == 0:
            evaluate(model, [padded([500] * BATCH)] * 3)

    train(loader([100] * 3000 * BATCH), sample)


def curriculum():
    model, optimizer = started()
    for step in range(4000):
        length = 50 * 2 ** (step // 1100)
        take_step(model, optimizer, padded([length] * BATCH))


def second_stage():
    train(loader([100] * 2500 * BATCH))
    train(padded([400] * BATCH) for _ in range(5))


def larger_in_a_late_epoch():
    rows = [100] * 300 * BATCH
    model, optimizer = started()
    for epoch in range(12):
        rows[:] = [[100, 400][epoch == 9]] * len(rows)
        for batch in loader(rows):
            take_step(model, optimizer, batch)


def longest_batch_after_a_late_change():
    model, optimizer = started()
    batches, averages = loader(lengths(300 * BATCH, 200 * BATCH)), []
    for epoch in range(10):
        averages += [torch.empty(600 << 20, dtype=torch.uint8, device="cuda") for _ in range(epoch == 8)]
        for batch in batches:
            take_step(model, optimizer, batch)


def with_trainer(rows, held_out=None, callbacks=None, epochs=1, **options):
    from transformers import Trainer, TrainingArguments

    sizes = dict(per_device_train_batch_size=BATCH, per_device_eval_batch_size=BATCH)
    arguments = TrainingArguments("out", num_train_epochs=epochs, report_to=[], disable_tqdm=True, **sizes, **options)
    arguments.remove_unused_columns = False
    Trainer(Model(), arguments, padded, rows, held_out, compute_metrics=lambda _: {}, callbacks=callbacks).train()


def trainer_with_a_late_callback():
    from transformers import TrainerCallback

    class Sample(TrainerCallback):
        def on_step_end(self, _args, state, _control, model, **_options):
            if state.global_step % 450 == 0:
                evaluate(model, [padded([500] * BATCH)] * 3)

    with_trainer([100] * 600 * BATCH, callbacks=[Sample()])


def trainer_with_a_callback_for_an_epoch():
    from transformers import TrainerCallback

    class Sample(TrainerCallback):
        def on_epoch_end(self, _args, state, _control, model, **_options):
            if state.epoch == 4:
                evaluate(model, [padded([500] * BATCH)] * 3)

    with_trainer([100] * 150 * BATCH, callbacks=[Sample()], epochs=5)


def trainer_with_lengths():
    with_trainer(lengths(3000, 2900), train_sampling_strategy="sequential")


def trainer_with_evaluation():
    with_trainer([100] * 600 * BATCH, [250] * 5 * BATCH, eval_strategy="steps", eval_steps=500)


def lightning_with_validation():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.kept = Model(), []

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.kept.append(self.model(**batch)["logits"])

        def on_validation_epoch_end(self):
            self.kept.clear()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(max_epochs=2, devices=1, logger=False, enable_progress_bar=False)
    trainer.fit(Module(), loader([100] * 400 * BATCH), loader([250] * 10 * BATCH))


def lightning_with_late_unfreezing():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.backbone = Model(), nn.Linear(64, 800_000, device="cuda")

        def training_step(self, batch):
            return self.model(**batch)["loss"] + self.backbone(self.model.table.weight[0]).sum()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.model.parameters())

    callbacks = [lightning.pytorch.callbacks.BackboneFinetuning(4)]
    trainer = lightning.Trainer(max_epochs=5, devices=1, logger=False, enable_progress_bar=False, callbacks=callbacks)
    trainer.fit(Module(), loader([200] * 150 * BATCH))


def wound_forward():
    """Its first steps do nothing, as when a resumed script winds its scheduler forward."""
    model, optimizer = started()
    for _ in range(20_000):
        optimizer.step()
    model(**padded([400] * BATCH))["loss"].backward()


def loader_that_never_runs():
    _held_out = loader([250] * 10)
    train(loader([100] * 10**6), epochs=10**6)


def ever_other_sizes():
    model, optimizer = started()
    for step in range(10**9):
        take_step(model, optimizer, padded([random.randint(1, 10_000) // 100 + 1] * BATCH + [1] * (step // 200)))


def long_job(every=None, epoch_of_change=-1, has_sequel=False):
    model, optimizer = started()
    for epoch in range(1000):
        if epoch == epoch_of_change:
            model.requires_grad_(True)
        for step in range(epoch * 50 + 1, epoch * 50 + 51):
            rate = step / 30_000 if step < 30_000 else math.cos(step / 50_000)
            take_step(model, optimizer, padded([10] * BATCH))
            if step % 10_000 == 0:
                print(f"{step}: {rate:.3f}, {model.head.bias[0].item()}")
                torch.save(model.state_dict(), "checkpoint")
            if every and step % every == 0:
                evaluate(model, [padded([500] * BATCH)])
    if has_sequel:
        evaluate(model, [padded([500] * BATCH)])
    print("done")


def larger_for_no_visible_cause():
    model, optimizer = started()
    for length in itertools.chain([10] * 1000, itertools.repeat(20)):
        take_step(model, optimizer, padded([length] * BATCH))


def evaluation_out_of_reach():
    long_job(every=40_000)


def epoch_out_of_reach():
    long_job(epoch_of_change=900)


def sequel_out_of_reach():
    long_job(has_sequel=True)


globals()[sys.argv[1]]()
