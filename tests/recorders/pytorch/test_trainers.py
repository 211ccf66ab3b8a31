"""The callbacks, under the real trainers."""

import contextlib
import inspect
import itertools
import logging
import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import graphwidget as gw
from graphwidget.runs.training_facts import PASSES
from tests.recorders.pytorch.models import Net, nothing_is_installed

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:lightning", "ignore::UserWarning:torch.utils.data"
)


class Examples(torch.utils.data.Dataset):
    def __init__(self, count, bad=None):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(1))
        if bad is not None:
            self.x[bad, 0] = math.nan

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return {"x": self.x[index], "labels": torch.zeros(2)}


class Regressor(Net):
    def forward(self, x, labels):
        logits = super().forward(torch.nn.functional.dropout(x, 0.1, self.training))
        return {"loss": (logits - labels).square().mean(), "logits": logits}


class Fragile(Regressor):
    """The update that ends `at` steps breaks its weights."""

    def __init__(self, trainer, at):
        super().__init__()
        self.optimizer, self.calls_left = trainer.optimizer, 2 * at

    def forward(self, x, labels):
        self.calls_left -= self.training
        if not self.calls_left:
            self.optimizer().param_groups[0]["weight_decay"] = math.inf
        return super().forward(x, labels)


class Harness:
    def has_only_good_checkpoints(self):
        saved = self.saved()
        return saved and all(weight.isfinite().all() for one in saved for weight in one.values())


class HuggingFace(Harness):
    """Two batches of two examples make a step. Evaluation follows every second step."""

    def __init__(self, folder):
        self.transformers, self.folder = pytest.importorskip("transformers"), folder
        pytest.importorskip("accelerate")
        self.Callback = gw.TrainerCallback

    def fit(self, callbacks, data, *, steps=6, resume=False, model=None, held_out=None, keep=None):
        torch.manual_seed(0)
        self.model = model or Regressor()
        arguments = self.transformers.TrainingArguments(
            str(self.folder),
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            train_sampling_strategy="sequential",
            max_steps=steps,
            learning_rate=0.01,
            lr_scheduler_type="constant",
            eval_strategy="steps",
            eval_steps=2,
            save_steps=3,
            save_total_limit=keep,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=False,
            label_names=["labels"],
        )
        self.trainer = self.transformers.Trainer(
            self.model,
            arguments,
            train_dataset=data,
            eval_dataset=held_out or Examples(2),
            callbacks=callbacks,
        )
        self.trainer.train(resume_from_checkpoint=resume and str(self.folder / "checkpoint-3"))
        return self.model.state_dict()

    def another_way_of_saving(self):
        class Eager(self.transformers.TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                control.should_save = True

        return "stop", Eager()

    def optimizer(self):
        return self.trainer.optimizer

    def saved(self):
        from safetensors.torch import load_file

        return [load_file(path) for path in self.folder.glob("*/model.safetensors")]

    def was_told_to_stop(self):
        return self.trainer.control.should_training_stop and self.trainer.state.global_step < 6


class Lightning(Harness):
    """As above, but evaluation follows every third batch, which is in the middle of a step."""

    def __init__(self, folder):
        self.lightning, self.folder = pytest.importorskip("lightning"), folder
        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        self.Callback = gw.LightningCallback

    def fit(self, callbacks, data, *, steps=6, resume=False, model=None, held_out=None, keep=None):
        class Task(self.lightning.LightningModule):
            def training_step(self, batch):
                return self.net(**batch)["loss"]

            def validation_step(self, batch):
                self.log("eval_loss", self.net(**batch)["loss"])

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters(), 0.01)

        torch.manual_seed(0)
        task = Task()
        task.net = self.model = model or Regressor()
        saver = self.lightning.pytorch.callbacks.ModelCheckpoint(
            self.folder,
            "{step}",
            every_n_train_steps=3,
            save_top_k=keep or -1,
            save_last=bool(keep),
        )
        self.trainer = self.lightning.Trainer(
            accelerator="cpu",
            max_steps=steps,
            accumulate_grad_batches=2,
            gradient_clip_val=1.0,
            val_check_interval=3,
            callbacks=[*callbacks, saver],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        loaders = (torch.utils.data.DataLoader(d, 2) for d in (data, held_out or Examples(2)))
        self.trainer.fit(task, *loaders, ckpt_path=self.folder / "step=3.ckpt" if resume else None)
        return self.model.state_dict()

    def another_way_of_saving(self):
        return "raise", self.lightning.pytorch.callbacks.OnExceptionCheckpoint(self.folder)

    def optimizer(self):
        return self.trainer.optimizers[0]

    def saved(self):
        return [torch.load(path)["state_dict"] for path in self.folder.glob("*.ckpt")]

    def was_told_to_stop(self):
        return self.trainer.should_stop and self.trainer.global_step < 6


@pytest.fixture(params=[HuggingFace, Lightning])
def trainer(request, tmp_path):
    yield request.param(tmp_path / "checkpoints")
    assert nothing_is_installed()


def assert_bit_equal(weights, expected):
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize("every", [1, 4])
def test_steps_have_the_trainers_numbers_and_training_is_unchanged(trainer, every):
    expected = trainer.fit([], Examples(24))
    callback = trainer.Callback(watch="nan", every=every)
    assert_bit_equal(trainer.fit([callback], Examples(24), held_out=Examples(2, bad=0)), expected)
    run = callback.run
    assert run.step_numbers == tuple(range(0, 6, every)) and not run.recording
    assert not run.why().found
    assert all("too few updates" in note for note in run.why().notes)
    assert all(len(run.step_at(number).roles.losses) == 2 for number in run.step_numbers)
    assert set(run.store.scalars()[PASSES].values()) == {2}
    assert all(
        run.graph_at(n).columns.names == run.graph_at(4).columns.names for n in run.step_numbers[1:]
    )


@pytest.mark.parametrize("bad", [None, 0])
def test_a_nan_in_evaluation_stops_nothing_but_is_no_all_clear(trainer, bad, tmp_path):
    callback = trainer.Callback(watch="nan", every=100, path=tmp_path / "run")
    trainer.fit([callback], Examples(24), held_out=Examples(2, bad))
    why = gw.load_run(tmp_path / "run").why()
    assert not (why.found or trainer.was_told_to_stop())
    assert why.checked == (bad is None) == ("eval_loss = nan" not in why.sentence)


def fit_with_lightning(*callbacks, validate=None):
    lightning = pytest.importorskip("lightning")

    class Task(lightning.LightningModule):
        def training_step(self, batch):
            self.log("unmeasured", math.nan)
            return self.net(**batch)["loss"]

        def validation_step(self, batch):
            return validate and validate(self, self.net(**batch)["loss"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    task = Task()
    task.net = Regressor()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=[*callbacks], enable_checkpointing=False, **quiet
    )
    trainer.fit(task, *(torch.utils.data.DataLoader(Examples(4), 2) for _ in range(2)))
    return trainer


VALIDATIONS = {
    "logged": lambda task, loss: task.log("val/mse", loss),
    "returned": lambda task, loss: loss,
    "returned in a dict": lambda task, loss: {"loss": loss},
}


@pytest.mark.parametrize("factor", [1.0, math.nan])
@pytest.mark.parametrize("way", VALIDATIONS)
def test_lightnings_validation_is_judged_under_any_name(way, factor):
    pytest.importorskip("lightning")
    callback = gw.LightningCallback(watch="nan", every=100)
    fit_with_lightning(callback, validate=lambda task, loss: VALIDATIONS[way](task, loss * factor))
    why = callback.run.why()
    assert why.checked == (factor == 1) == ("The evaluation" not in why.sentence)


def test_a_scheduler_may_be_made_in_the_middle_of_a_fit():
    callbacks = pytest.importorskip("lightning.pytorch.callbacks")
    averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, device=None)
    callback = gw.LightningCallback(watch="nan", every=100)
    assert fit_with_lightning(averaging, callback).global_step == 6
    assert callback.run.why().checked and nothing_is_installed()


def test_lightning_saves_no_broken_model_when_an_op_raises_over_it(tmp_path):
    class Checking(Fragile):
        def forward(self, x, labels):
            result = super().forward(x, labels)
            if self.training:
                torch.distributions.Categorical(logits=result["logits"], validate_args=True)
            return result

    trainer = Lightning(tmp_path)
    callbacks = [trainer.Callback(watch="nan", every=100), trainer.another_way_of_saving()[1]]
    with pytest.raises(ValueError, match="logits"):
        trainer.fit(callbacks, Examples(40), steps=9, model=Checking(trainer, at=5), keep=1)
    assert trainer.has_only_good_checkpoints()


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize(
    "bad", [12, 15, 17], ids=["first batch", "last batch", "before evaluation"]
)
def test_a_hit_stops_the_trainer_before_the_update(trainer, every, bad, capsys):
    expected = trainer.fit([], Examples(24), steps=bad // 4)
    callback = trainer.Callback(watch="nan", every=every)
    assert_bit_equal(trainer.fit([callback], Examples(24, bad)), expected)
    why = callback.run.why()
    assert (why.step, why.cause) == (bad // 4, "input")
    assert f"batch row {bad % 2} " in why.sentence
    assert trainer.was_told_to_stop()
    assert capsys.readouterr().err.count(why.sentence) == 1


@pytest.mark.parametrize("at", [5, 6], ids=["before a checkpoint's step", "at that step"])
@pytest.mark.parametrize("steps", [6, 9], ids=["at the end", "in the middle"])
def test_a_broken_weight_does_not_replace_the_last_good_checkpoint(trainer, at, steps, capsys):
    callback, model = trainer.Callback(watch="nan", every=100), Fragile(trainer, at)
    trainer.fit([callback], Examples(40), steps=steps, model=model, keep=1)
    assert f"the update of step {at - 1}" in callback.run.why().sentence
    assert trainer.has_only_good_checkpoints()
    assert capsys.readouterr().err.count("withheld a checkpoint") == 1


@pytest.mark.parametrize("every", [1, 100])
def test_spoiled_running_statistics_do_not_replace_the_last_good_checkpoint(trainer, every):
    class Normalised(Regressor):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(4)

        def forward(self, x, labels):
            return super().forward(self.norm(x), labels)

    model = Normalised()
    trainer.fit([trainer.Callback(watch="nan", every=every)], Examples(24, 21), model=model, keep=1)
    assert model.norm.running_mean.isnan().any() and trainer.has_only_good_checkpoints()


def test_no_other_way_of_saving_gets_a_broken_model_through(trainer):
    on_hit, asks = trainer.another_way_of_saving()
    model = Fragile(trainer, at=5)
    with contextlib.suppress(gw.WatchpointHit):
        callbacks = [trainer.Callback(watch="nan", every=100, on_hit=on_hit), asks]
        trainer.fit(callbacks, Examples(40), steps=9, model=model, keep=1)
    assert not model.head.weight.isfinite().all() and trainer.has_only_good_checkpoints()


@pytest.mark.parametrize("trained", [False, True])
def test_a_run_that_trains_on_loses_no_checkpoint(trainer, trained):
    class Bounded(Regressor):
        def forward(self, x, labels):
            if next(calls) == 4:  # in a guarded step
                self.bound.data[0] = math.inf
            return super().forward(x, labels)

    model, calls = Bounded(), itertools.count()
    model.bound = torch.nn.Parameter(torch.ones(2), requires_grad=trained)
    trainer.fit([trainer.Callback(watch="nan", every=100)], Examples(24), model=model)
    assert len(trainer.saved()) == 2


def test_a_hit_can_raise(trainer):
    callback = trainer.Callback(watch="nan", every=100, on_hit="raise")
    with pytest.raises(gw.WatchpointHit) as raised:
        trainer.fit([callback], Examples(24, 9))
    assert raised.value.step == callback.run.why().step == 2 and not callback.run.recording


def test_an_interrupt_ends_the_recording(trainer):
    class Interrupted(Examples):
        def __getitem__(self, index):
            if index == 12:
                raise KeyboardInterrupt
            return super().__getitem__(index)

    callback = trainer.Callback(watch="nan")
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        trainer.fit([callback], Interrupted(24))
    assert callback.run.step_numbers[:2] == (0, 1) and not callback.run.recording


def test_the_run_resumes_with_the_trainer_and_forgets_the_fault(trainer, tmp_path):
    options = {"watch": "nan", "every": 3, "path": tmp_path / "run"}
    trainer.fit([trainer.Callback(**options)], Examples(32, 17), steps=8)
    assert gw.load_run(tmp_path / "run").why().step == 4
    trainer.fit([trainer.Callback(**options)], Examples(32), steps=8, resume=True)
    run = gw.load_run(tmp_path / "run")
    assert run.step_numbers == (0, 3, 6)
    assert run.why().sentence.endswith("in 3 recorded steps and 5 guarded steps.")
    assert gw.load_run(tmp_path / "run", attempt=0).why().step == 4


@pytest.mark.parametrize("every", [1, 100])
def test_lora(trainer, every):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(Regressor(), peft.LoraConfig(r=2, target_modules=["up"]))
    callback = trainer.Callback(watch="nan", every=every)
    trainer.fit([callback], Examples(24, 9), model=model)
    run = callback.run
    assert (run.why().step, run.why().cause) == (2, "input")
    names = run.graph_at(0).columns.names
    trained = [names[node] for node in run.step_at(0).roles.gradients]
    assert len(trained) == 4 and all("lora_" in name for name in trained)


def test_options_are_checked_before_training_starts(trainer):
    with pytest.raises(gw.InvalidArgumentError, match="on_hit"):
        trainer.Callback(on_hit="halt")
    with pytest.raises(gw.InvalidArgumentError, match="every"):
        trainer.Callback(every=0)
    with pytest.raises(gw.InvalidArgumentError, match="until training has begun"):
        _ = trainer.Callback().run


def test_an_evaluation_may_give_text_and_the_optimizer_keeps_its_signature(tmp_path):
    transformers = pytest.importorskip("transformers")
    callback, seen = gw.TrainerCallback(watch="nan", every=100), []

    class Reporting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, optimizer, **_):
            seen.extend(inspect.signature(optimizer.step).parameters)
            metrics = {"worst_class": np.array(["cat"])[0], "error": np.float32("inf")}
            callback.on_evaluate(args, state, control, metrics=metrics)

    HuggingFace(tmp_path).fit([callback, Reporting()], Examples(8))
    assert "error = inf" in callback.run.why().sentence and "closure" in seen
