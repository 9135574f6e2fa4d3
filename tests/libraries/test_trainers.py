"""The drop-ins inside training frameworks, beside torch's own classes."""

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torch.utils.checkpoint import checkpoint_sequential

from tests.libraries.programs import (
    CATFAST,
    CODED,
    OPTIONS,
    TORCH,
    assert_same,
    batches,
    network,
    perceptron,
    train,
    values,
)

# float16 rounds the two losses' gradients apart.
HALF = {"rtol": 2e-2, "atol": 2e-3}
# 8-bit moments: a tenth of one step.
ROUNDED = {"rtol": 0, "atol": OPTIONS["lr"] / 10}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("clip", [None, 0.05])
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_lightning(precision, clip):
    lightning = pytest.importorskip("lightning")

    def program(library):
        norms = []

        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = perceptron()

            def training_step(self, batch):
                return library.loss()(self.model(batch[0]), batch[1])

            def on_before_optimizer_step(self, optimizer):
                norms.append(nn.utils.get_total_norm([p.grad for p in self.parameters()]))

            def configure_optimizers(self):
                return library.AdamW(self.parameters(), **OPTIONS)

        # Asked for by name, float16 on a CPU would become bfloat16, which has no scaler.
        scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
        mixed = lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
        task = Task()
        lightning.Trainer(
            accelerator="cpu",
            plugins=[mixed] if precision == "16-mixed" else None,
            gradient_clip_val=clip,
            accumulate_grad_batches=2,
            max_epochs=2,
            barebones=True,
        ).fit(task, torch.utils.data.DataLoader(batches(), batch_size=None))
        return values(task), norms

    _, norms = assert_same(program, **(HALF if precision == "16-mixed" else {}))
    assert len(norms) == 4


def test_accelerate_after_an_overflow():
    accelerate = pytest.importorskip("accelerate")

    def program(library):
        accelerator = accelerate.Accelerator(cpu=True)
        accelerator.scaler = torch.amp.GradScaler("cpu")  # it makes one only for a GPU
        model = perceptron()
        optimizer = library.AdamW(model.parameters(), **OPTIONS)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
        skipped = []
        for index, (images, labels) in enumerate(batches()):
            loss = library.loss()(model(images), labels)
            accelerator.backward(loss * (torch.inf if index == 1 else 1))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            skipped.append(optimizer.step_was_skipped)
        return values(model), skipped, scheduler.get_last_lr()

    _, skipped, rates = assert_same(program)
    assert skipped == [False, True, False, False]
    assert rates == [OPTIONS["lr"] / 8]


@pytest.mark.filterwarnings("ignore")
def test_the_transformers_trainer_stopped_and_resumed(tmp_path):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    rows = [{"images": x, "labels": y} for batch in batches() for x, y in zip(*batch, strict=True)]

    def program(library, **options):
        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.model = network(library)

            def forward(self, images, labels):
                return {"loss": library.loss()(self.model(images), labels)}

        folder = tmp_path / f"{library.loss.__module__}{len(options)}"
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=4,
            save_steps=2,
            gradient_accumulation_steps=2,
            max_grad_norm=0.05,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        results = []
        for checkpoint in (None, str(folder / "checkpoint-2")):
            task = Task()
            transformers.Trainer(
                task,
                arguments,
                train_dataset=rows,
                optimizer_cls_and_kwargs=(library.AdamW, OPTIONS | options),
            ).train(checkpoint)
            results.append(values(task))
        return results

    wide = assert_same(program)
    torch.testing.assert_close(*wide)
    whole, resumed = program(CATFAST, state_bits=8)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    torch.testing.assert_close(whole, wide[0], **ROUNDED)


@pytest.mark.filterwarnings("ignore")
def test_8_bit_moments_in_lightning_stopped_and_resumed(tmp_path):
    lightning = pytest.importorskip("lightning")

    def fit(library, epochs, checkpoint=None):
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = perceptron()

            def training_step(self, batch):
                return library.loss()(self.model(batch[0]), batch[1])

            def on_train_batch_end(self, *_):
                if library is CODED:  # through Lightning's wrapper
                    assert self.optimizers().grad_norm == pytest.approx(0.05, rel=1e-3)

            def configure_optimizers(self):
                return library.AdamW(self.parameters(), **OPTIONS)

        task, loader = Task(), torch.utils.data.DataLoader(batches(), batch_size=None)
        trainer = lightning.Trainer(
            accelerator="cpu", gradient_clip_val=0.05, max_epochs=epochs, barebones=True
        )
        trainer.fit(task, loader, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return values(task)

    fit(CODED, 1)
    resumed = fit(CODED, 2, tmp_path / "1.ckpt")
    torch.testing.assert_close(resumed, fit(CODED, 2), rtol=0, atol=0)
    torch.testing.assert_close(resumed, fit(TORCH, 2), **ROUNDED)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("clip", [None, 0.05])
def test_timms_scaler_scheduler_and_average(clip):
    timm = pytest.importorskip("timm")
    from timm.optim import param_groups_weight_decay
    from timm.scheduler import CosineLRScheduler

    def program(library):
        model = network(library)
        optimizer = library.AdamW(param_groups_weight_decay(model, 0.1), **OPTIONS)
        scheduler, scaler = CosineLRScheduler(optimizer, 4), timm.utils.NativeScaler("cpu")
        average = timm.utils.ModelEmaV3(model, 0.5)
        for epoch, (images, labels) in enumerate(batches()):
            optimizer.zero_grad()
            loss = library.loss()(model(images), labels)
            scaler(loss, optimizer, clip, parameters=model.parameters())
            scheduler.step(epoch + 1)
            average.update(model)
        return values(model), values(average)

    assert_same(program)


SCHEDULERS = {
    "cyclic": lambda optimizer: lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 2),
    "restarts": lambda optimizer: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2),
    "sequence": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.StepLR(optimizer, 1)], [2]
    ),
    "swa": lambda optimizer: swa_utils.SWALR(optimizer, 0.01, 2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_torchs_schedulers_and_weight_averaging(name):
    def program(library):
        model = network(library)
        optimizer = library.Adam(model.parameters(), **OPTIONS)
        scheduler, average = SCHEDULERS[name](optimizer), swa_utils.AveragedModel(model)
        for batch in batches():
            train(library, model, optimizer, [batch])
            scheduler.step()
            average.update_parameters(model)
        swa_utils.update_bn(batches(), average)
        return values(model), values(average)

    assert_same(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    def program(library):
        model = network(library)
        images, labels = batches()[0]
        logits = checkpoint_sequential(model, 2, images.requires_grad_(), use_reentrant=reentrant)
        library.loss()(logits, labels).backward()
        return values(model), images.grad, [param.grad for param in model.parameters()]

    assert_same(program)


def test_selective_activation_checkpointing():
    from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

    def program(library):
        model, (images, labels) = network(library), batches()[0]
        loss = checkpoint(
            lambda: library.loss()(model(images), labels),
            use_reentrant=False,
            context_fn=lambda: create_selective_checkpoint_contexts([torch.ops.aten.addmm.default]),
        )
        return torch.autograd.grad(loss / 4, list(model.parameters()))

    assert_same(program)


def test_a_torchvision_mask_as_the_target_runs_on_the_kernel():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")

    def program(library):
        logits = batches()[0][0].requires_grad_()
        with torch.profiler.profile() as profile:
            loss = library.loss()(logits, tv_tensors.Mask((logits.detach() > 2).float()))
        operators.append({event.name for event in profile.events()})
        assert type(loss) is torch.Tensor
        return loss, torch.autograd.grad(loss, logits)

    operators = []
    assert_same(program)
    assert "catfast::bce_forward_with_grad" in operators[0]
