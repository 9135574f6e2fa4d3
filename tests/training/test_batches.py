import pytest
import torch

from catfast.models.base import TensorData
from catfast.models.lr import pixel_recipe, table_recipe
from catfast.models.settings import Settings
from catfast.training.batches import Batches

CPU = torch.device("cpu")
LABELS = (torch.arange(100) < 10).long()
NUMBERED = TensorData(torch.arange(100.0)[:, None], LABELS)


def epoch(recipe, number=1):
    inputs, labels = zip(*Batches(NUMBERED, recipe, None, CPU).epoch(number), strict=True)
    return torch.stack(inputs).squeeze(2).long(), torch.stack(labels)


@pytest.mark.parametrize("batch_size", [1, 7, 50, 100, 1000])
def test_an_epoch_visits_every_row_in_batches_of_one_shape(batch_size):
    rows, labels = epoch(table_recipe((1,), 100, Settings(batch_size=batch_size, optimizer="adam")))
    assert rows.shape[1] == min(batch_size, 100)
    assert rows.flatten()[:100].sort().values.tolist() == list(range(100))
    assert torch.equal(labels, LABELS[rows].float())


def test_balanced_batches_repeat_the_rare_class_evenly():
    rows, labels = epoch(pixel_recipe((1, 1, 1), 100, Settings(batch_size=20), mirror=False))
    assert labels.sum(1).tolist() == [10] * 5
    visits = rows.flatten().bincount()
    assert visits[:10].tolist() == [5] * 10
    assert visits[10:].max() == 1


def test_an_epoch_depends_on_the_seed_and_its_number_only():
    recipes = [table_recipe((1,), 100, Settings(optimizer="adam", seed=seed)) for seed in range(3)]
    orders = {tuple(epoch(r, number)[0].flatten().tolist()) for r in recipes for number in (1, 2)}
    assert len(orders) == 6

    batches = Batches(NUMBERED, recipes[0], None, CPU)
    list(batches.epoch(1))
    assert torch.equal(next(batches.epoch(2))[0].flatten().long(), epoch(recipes[0], 2)[0][0])
