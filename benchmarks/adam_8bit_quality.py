"""Whether `state_bits=8` trains as well as 32 bits, as rows of the table in docs/adam.md.

    python -m benchmarks.adam_8bit_quality FOLDER

Both optimizers get the same seeds, weights and batches, and are scored on held-out training data.
"""

import argparse
import statistics
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from benchmarks import pictures
from catfast.models.cnn import ConvNet, cnn_recipe
from catfast.models.settings import Settings
from catfast.optim import AdamW
from catfast.training.augment import Augmenter

CONTEXT, WIDTH = 32, 64


def train(model, loss_of_a_batch, steps, bits):
    optimizer = AdamW(model.parameters(), weight_decay=0.1, max_grad_norm=1.0, state_bits=bits)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-3, steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of_a_batch().backward()
        optimizer.step()
        schedule.step()
    model.eval().requires_grad_(False)


def cnn(folder, steps, bits):
    """The validation loss on CIFAR's cats."""
    known, held_out = next(pictures.folds(pictures.read(folder, "cifar_cats", "train"), 5, 0))
    recipe = cnn_recipe(known.input_shape, len(known.labels), Settings(), mirror=True)
    augmenter = Augmenter(recipe.augmentation, known.input_shape, torch.device("cpu"))
    model = ConvNet(recipe.architecture)
    model.adapt(known.inputs[:1000])

    def loss(images, labels):
        return functional.binary_cross_entropy_with_logits(model.logits(images), labels.float())

    def loss_of_a_batch():
        batch = pictures.take(known, torch.randint(len(known.labels), (32,)))
        draws = augmenter.draw(32, torch.default_generator)
        return loss(augmenter.apply(batch.inputs, draws), batch.labels)

    train(model, loss_of_a_batch, steps, bits)
    return loss(held_out.inputs, held_out.labels).item()


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.bytes, self.places = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, windows):
        """The loss of predicting each next byte."""
        hidden = self.bytes(windows[:, :-1]) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return functional.cross_entropy(self.head(hidden).flatten(0, 1), windows[:, 1:].flatten())


def transformer(folder, steps, bits):
    """The validation loss on text messages. Rare bytes have rare gradients."""
    text = torch.tensor(list((folder / "tables" / "sms_spam.csv").read_bytes()))
    known, held_out = text[:-30_000].unfold(0, CONTEXT + 1, 1), text[-30_000:]
    model = Transformer()
    train(model, lambda: model(known[torch.randint(len(known), (8,))]), steps, bits)
    return model(held_out.unfold(0, CONTEXT + 1, CONTEXT)).item()


MODELS = {"cnn": cnn, "transformer": transformer}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the public data")
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    for name in options.model:
        for bits in (32, 8):
            losses = []
            for seed in range(options.seeds):
                torch.manual_seed(seed)
                losses.append(MODELS[name](options.folder, options.steps, bits))
            print(
                f"| {name} | {bits} | {statistics.mean(losses):.4f} ± "
                f"{statistics.stdev(losses):.4f} | {min(losses):.4f} to {max(losses):.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
