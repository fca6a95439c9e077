import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from subcca.neural import NeuralGCCA

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def quick():
    return NeuralGCCA(1, max_steps=2, hidden_width=4)


@pytest.fixture
def items(rng):
    return [{"gene": rng.normal(size=3), "scan": rng.normal(size=(4, 6))} for _ in range(300)]


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 256, 277])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gene": np.zeros(2)}, r"view 'gene' has shape .*Resize, crop or pad"),
        ({"scan": torch.zeros(6, 4)}, r"view 'scan' has shape .*Resize, crop or pad"),
        ({"scan": None}, "view 'scan' is None. Give every row the same views"),
        ({"scan": Image.new("L", (4, 6))}, "view 'scan' is of type Image. Return an array"),
        ({"extra": np.zeros(2)}, "lacks view 'extra'.*Give every row the same views"),
    ],
)
def test_an_odd_item_is_named(items, row, change, message):
    model = quick().fit(Items(items))
    items[row] |= change
    for call, X in [
        (model.fit, Items(items)),
        (model.fit, Stream(items)),
        (model.fit, DataLoader(Stream(items), 7)),
        (model.transform, DataLoader(Items(items), shuffle=True)),
    ]:
        with pytest.raises(ValueError, match=rf"(?=.*[Rr]ow {row}\b).*{message}"):
            call(X)


def test_a_worker_reports_a_list_that_lacks_a_view(items):
    lists = [list(item.values()) for item in items]
    lists[41].pop()
    with pytest.raises(ValueError, match=r"^Row 41 of the data set lacks view 1"):
        quick().fit(DataLoader(Items(lists), num_workers=1))


def test_a_change_between_batches_is_named(items):
    for item in items[256:]:
        item["scan"] = item["scan"].T
    with pytest.raises(ValueError, match=r"row 256 .* \(6, 4\), but in row 0 it has \(4, 6\)"):
        quick().fit(Stream(items))


def test_a_collate_function_may_mend_ragged_items(items):
    def crop(batch):
        return default_collate([item | {"gene": item["gene"][:3]} for item in batch])

    wanted = quick().fit_transform(Items(items))
    items[5]["gene"] = np.append(items[5]["gene"], 1)
    found = quick().fit_transform(DataLoader(Items(items), collate_fn=crop))
    np.testing.assert_equal(found, wanted)
