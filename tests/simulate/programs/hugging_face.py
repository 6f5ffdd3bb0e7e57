"""Scenarios with Transformers, Accelerate and Lightning, on models that are built from their configurations."""

import accelerate
import forking
import lightning
import tokenizers
import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, Trainer, TrainingArguments, pipeline

WORDS, STEPS = 1000, 3


def small_llama():
    sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=2)
    return LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, bos_token_id=1, eos_token_id=0, pad_token_id=0, **sizes))


def texts():
    return [{"input_ids": row, "labels": row} for row in torch.randint(WORDS, (64, 16))]


def generating():
    """The number of new tokens in each of three ways."""
    model, prompt = small_llama().cuda().eval(), torch.randint(2, WORDS, (2, 5)).cuda()
    given = dict(attention_mask=torch.ones_like(prompt), max_new_tokens=7)
    counts = [model.generate(prompt, do_sample=sample, **given).shape[1] - 5 for sample in (False, True)]
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(WORDS)}, unk_token="w2")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0")
    (answer,) = pipeline("text-generation", model, tokenizer=tokenizer, device=0)(
        "w5", max_new_tokens=7, return_tensors=True
    )
    return [*counts, len(answer["generated_token_ids"]) - 1]


def masking():
    """Whether attention got a mask, for a batch with no padding and for one with some."""
    model, tokens, masks = small_llama().cuda(), torch.randint(WORDS, (2, 16)).cuda(), []

    def watch(_module, _args, kwargs):
        masks.append(kwargs["attention_mask"] is not None)

    model.model.layers[0].register_forward_pre_hook(watch, with_kwargs=True)
    for length in (16, 12):
        model(tokens, attention_mask=(torch.arange(16) < length).long().repeat(2, 1).cuda())
    return masks


def with_trainer(**options):
    settings = dict(per_device_train_batch_size=2, max_steps=STEPS, logging_steps=1, disable_tqdm=True, bf16=True)
    trainer = Trainer(small_llama(), TrainingArguments("trainer", **settings, **options), train_dataset=texts())
    trainer.train()
    return [trainer.args.world_size, trainer.state.global_step]


def with_trainer_and_fsdp():
    return with_trainer(fsdp=True, save_strategy="no")


def with_accelerate():
    accelerator, model = accelerate.Accelerator(), small_llama()
    loader = torch.utils.data.DataLoader(texts(), batch_size=2, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for _, batch in zip(range(STEPS), loader):
        accelerator.backward(model(**batch).loss)
        optimizer.step()
    accelerator.wait_for_everyone()
    return [len(accelerator.gather(batch["labels"])) // 2, STEPS]


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = small_llama()

    def training_step(self, batch):
        loss = self.model(**batch).loss
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def with_lightning():
    trainer = lightning.Trainer(strategy="ddp", max_steps=STEPS, enable_progress_bar=False)
    trainer.fit(Lit(), torch.utils.data.DataLoader(texts(), batch_size=2))
    return [trainer.world_size, trainer.global_step]


def with_each():
    """In one process, since `torchrun`'s store serves one process group."""
    return [with_trainer(), with_accelerate(), with_lightning()]


forking.run(globals(), lambda result: {"result": result})
