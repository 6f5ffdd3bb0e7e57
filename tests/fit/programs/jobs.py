"""jobs.py NAME BATCH: whole jobs for a card of 2 GiB, most of which need more later than in their first steps."""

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
        logits = self.head(self.table(input_ids.cuda()))
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.cuda().flatten()), "logits": logits}


def train(batches, after_step=lambda _model, _step: None, epochs=1, after_epoch=lambda _model: None, accumulated=1):
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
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


def with_trainer(rows, held_out=None, **options):
    from transformers import Trainer, TrainingArguments

    sizes = dict(per_device_train_batch_size=BATCH, per_device_eval_batch_size=BATCH)
    arguments = TrainingArguments("out", num_train_epochs=1, report_to=[], disable_tqdm=True, **sizes, **options)
    arguments.remove_unused_columns = False
    Trainer(Model(), arguments, padded, rows, held_out, compute_metrics=lambda _: {}).train()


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


def wound_forward():
    """Its first steps do nothing, as when a resumed script winds its scheduler forward."""
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(20_000):
        optimizer.step()
    model(**padded([400] * BATCH))["loss"].backward()


def loader_that_never_runs():
    _held_out = loader([250] * 10)
    train(loader([100] * 10**6), epochs=10**6)


def ever_other_sizes():
    train(padded([random.randint(1, 10_000) // 100 + 1] * BATCH + [1] * (step // 200)) for step in range(10**9))


globals()[sys.argv[1]]()
