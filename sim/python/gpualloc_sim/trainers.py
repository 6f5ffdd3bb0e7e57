"""Has Transformers' and Lightning's trainers evaluate and save early, and end once later epochs would add nothing."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

from gpualloc_sim import schedule, source
from gpualloc_sim.loaders import job
from gpualloc_sim.seen import evidence
from gpualloc_sim.steps import has_peers, steps
from gpualloc_sim.wrapping import around

# A trainer's schedule is known, so it takes only this part of the steps of a plain loop one by one.
PART_OF_STEPS = 0.1
# Beside its hooks, the user's class may have these.
STEP_METHODS = "training_step", "compute_loss"
# Lightning's own callbacks that change the job at a later epoch.
EPOCH_CALLBACKS = {
    *("BaseFinetuning", "GradientAccumulationScheduler", "ModelPruning"),
    *("StochasticWeightAveraging", "WeightAveraging"),
}


def begins_to_skip(most_batches: float) -> bool:
    """True once, when the evaluation and the checkpoint are to be brought forward."""
    if job.trainer_says_skip or not steps.may_shorten(PART_OF_STEPS, awaits=not has_peers()):
        return False
    job.trainer_says_skip, job.most_batches = True, most_batches
    return True


def follow_hooks(trainer: Any, owners: Callable[[Any], list[tuple[Any, list[Any]]]]) -> None:
    """`owners` gives a trainer's objects that may have the user's code, each with its hooks' first arguments."""
    # The program may delete its trainer to make room.
    alive = weakref.ref(trainer)

    def hooks() -> list[schedule.Hook]:
        return [
            (getattr(owner, name), args)
            for owner, args in (owners(alive()) if alive() is not None else [])
            for name in dir(type(owner))
            if (name.startswith("on_") or name in STEP_METHODS) and callable(getattr(type(owner), name))
        ]

    steps.hooks = hooks


@source.uncollected()
def may_stop(changes_before: int, is_last: bool, has_epoch_schedule: bool = False) -> bool:
    """At the end of an epoch that began after that many changes of the job."""
    differ = not is_last and (has_epoch_schedule or schedule.repeated([], steps.hooks()).has_epoch)
    later = "its hooks depend on the epoch, and not all epochs were seen; give --steps the length of the job"
    evidence.set_unseen("later-epoch", later if differ else None)
    has_changed = steps.changes > changes_before and not has_peers()
    stops = job.trainer_says_skip and (is_last or not (differ or has_changed))
    evidence.skipped_batches += stops
    evidence.save()
    return stops


def shorten_transformers(module: Any) -> None:
    def owners(trainer: Any) -> list[tuple[Any, list[Any]]]:
        given = [trainer.args, trainer.state, trainer.control]
        return [(trainer, []), *((callback, given) for callback in trainer.callback_handler.callbacks)]

    class Shorten(module.TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, args: Any, state: Any, *_arguments: Any, **_options: Any) -> None:
            args.load_best_model_at_end = False
            job.has_trainer, job.trainer_says_skip, job.batches = True, False, 0
            steps.last_step = evidence.steps + state.max_steps - state.global_step
            self.changes, self.epochs = steps.changes, int(state.epoch or 0)

        def on_step_end(self, args: Any, state: Any, control: Any, **_options: Any) -> None:
            if begins_to_skip(state.max_steps * args.gradient_accumulation_steps):
                control.should_evaluate |= args.eval_strategy != "no"
                control.should_save |= args.save_strategy != "no"

        def on_epoch_end(self, _args: Any, state: Any, control: Any, **_options: Any) -> None:
            self.epochs += 1
            if job.trainer_says_skip:
                state.epoch = float(self.epochs)
            # A stream has no epochs.
            is_last = state.num_train_epochs in (self.epochs, sys.maxsize)
            if state.global_step >= state.max_steps:
                evidence.set_unseen("later-epoch", None)
            elif may_stop(self.changes, is_last):
                control.should_training_stop = True
            self.changes = steps.changes

    make, save = module.Trainer.__init__, module.Trainer._save_checkpoint

    @around(module.Trainer, "train")
    def followed(train: Callable[[], Any], trainer: Any) -> Any:
        follow_hooks(trainer, owners)
        return train()

    @functools.wraps(make)
    def shortened(self: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *args, **kwargs)
        # The user's callbacks are to see the epoch that it sets.
        self.callback_handler.callbacks.insert(0, Shorten())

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

    def owners(trainer: Any) -> list[tuple[Any, list[Any]]]:
        model = trainer.lightning_module
        return [(model, []), *((callback, [trainer, model]) for callback in trainer.callbacks)]

    def of_job(trainer: Any) -> float:
        return float(trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else "inf")

    def has_epoch_schedule(trainer: Any) -> bool:
        names = (kind.__name__ for callback in trainer.callbacks for kind in type(callback).__mro__)
        return bool(trainer.reload_dataloaders_every_n_epochs or EPOCH_CALLBACKS.intersection(names))

    @functools.wraps(is_due)
    def is_due_early(self: Any, *args: Any) -> bool:
        trainer = self.trainer
        of_epoch = job.batches - self.batch_idx + trainer.num_training_batches
        is_early = begins_to_skip(min(of_job(trainer), of_epoch)) and trainer.enable_validation
        return bool(is_early or is_due(self, *args))

    @functools.wraps(run)
    def run_epoch(self: Any, *args: Any) -> None:
        trainer, changes = self.trainer, steps.changes
        epochs, batches = trainer.current_epoch + 1, trainer.num_training_batches
        if self.global_step == 0:
            job.trainer_says_skip = False
            steps.last_step = evidence.steps + trainer.max_steps if trainer.max_steps > 0 else schedule.FARTHEST
        job.has_trainer, job.most_batches = True, job.batches + min(batches, of_job(trainer))
        follow_hooks(trainer, owners)
        run(self, *args)
        is_last = epochs == trainer.max_epochs or epochs * batches >= of_job(trainer)
        trainer.should_stop |= may_stop(changes, is_last, has_epoch_schedule(trainer))

    loop._should_check_val_fx, loop.run = is_due_early, run_epoch
