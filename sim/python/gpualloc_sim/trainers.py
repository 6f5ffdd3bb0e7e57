"""Has Transformers' and Lightning's trainers evaluate and save early, and end after one shortened epoch."""

from __future__ import annotations

import functools
from typing import Any
from unittest import mock

from gpualloc_sim import seen
from gpualloc_sim.loaders import job
from gpualloc_sim.seen import evidence

# A trainer's schedule is known, so it takes only this part of the steps of a plain loop one by one.
PART_OF_STEPS = 0.1


def begins_to_skip(most_batches: float) -> bool:
    """True once, when the evaluation and the checkpoint are to be brought forward."""
    if job.trainer_says_skip or not seen.has_spent(PART_OF_STEPS):
        return False
    job.trainer_says_skip, job.most_batches = True, most_batches
    return True


def shorten_transformers(module: Any) -> None:
    class Shorten(module.TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, args: Any, *_arguments: Any, **_options: Any) -> None:
            args.load_best_model_at_end = False
            job.has_trainer, job.trainer_says_skip, job.batches = True, False, 0

        def on_step_end(self, args: Any, state: Any, control: Any, **_options: Any) -> None:
            if begins_to_skip(state.max_steps * args.gradient_accumulation_steps):
                control.should_evaluate |= args.eval_strategy != "no"
                control.should_save |= args.save_strategy != "no"

        def on_epoch_end(self, _args: Any, state: Any, control: Any, **_options: Any) -> None:
            if job.trainer_says_skip and state.global_step < state.max_steps:
                control.should_training_stop = True
                evidence.skipped_batches += 1
                evidence.save()

    make, save = module.Trainer.__init__, module.Trainer._save_checkpoint

    @functools.wraps(make)
    def shortened(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        self.add_callback(Shorten)

    @functools.wraps(save)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        """All that it takes on the card is taken. Writing the zeros would only fill the disk."""
        with mock.patch("torch.save"), mock.patch("transformers.modeling_utils.safe_save_file", create=True):
            return save(*args, **kwargs)

    module.Trainer.__init__, module.Trainer._save_checkpoint = shortened, gathered


def shorten_lightning(module: Any) -> None:
    """Its checkpoint comes by itself, at the end of the epoch."""
    loop = module._TrainingEpochLoop
    is_due, run = loop._should_check_val_fx, loop.run

    @functools.wraps(is_due)
    def is_due_early(self: Any, *args: Any) -> bool:
        trainer = self.trainer
        of_job = trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else float("inf")
        of_epoch = job.batches - self.batch_idx + trainer.num_training_batches
        return bool((begins_to_skip(min(of_job, of_epoch)) and trainer.enable_validation) or is_due(self, *args))

    @functools.wraps(run)
    def run_epoch(self: Any, *args: Any) -> None:
        job.has_trainer = True
        run(self, *args)
        if job.trainer_says_skip:
            self.trainer.should_stop = True
            evidence.skipped_batches += 1
            evidence.save()

    loop._should_check_val_fx, loop.run = is_due_early, run_epoch
