"""Loading the recipe's samples one at a time, each under its own seed."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from toolchain.protocol.jobs import Data, Normalization, Sample
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import Call, Inputs, inputs_digest, plain
from toolchain.worker.core.determinism import seed_everything
from toolchain.worker.core.errors import InputError
from toolchain.worker.core.user_code import arguments, find
from toolchain.worker.data import LOADERS
from toolchain.worker.process.context import Context
from toolchain.worker.process.leaks import MemoryGuard


class Loaded(NamedTuple):
    inputs: Inputs
    label: Any

    @property
    def call(self) -> Call:
        """What the sample is without a driver."""
        return Call(FORWARD, self.inputs)


class Samples:
    def __init__(self, data: Data, seed: int, context: Context) -> None:
        self._seed = seed
        self._context = context
        code = data["loader"]["code"]
        seed_everything(seed, "dataset")
        loader = LOADERS.get(code["reference"]) or find(code, context.work)
        self._dataset = loader(
            context.work / data["root"], **arguments(data["loader"], context.work)
        )
        if not all(hasattr(self._dataset, name) for name in ("__len__", "__getitem__")):
            raise InputError(
                f"{code['reference']} returned a {type(self._dataset).__name__}; it has to return "
                "something with `__len__` and `__getitem__`"
            )

    def __len__(self) -> int:
        return len(self._dataset)

    def id_of(self, index: int) -> str:
        return str(getattr(self._dataset, "sample_id", str)(index))

    def is_truncated(self, index: int) -> bool:
        return hasattr(self._dataset, "is_truncated") and bool(self._dataset.is_truncated(index))

    def preprocessing(self) -> dict[str, Any] | None:
        stated = getattr(self._dataset, "app_preprocessing", None)
        try:
            return None if stated is None else json.loads(json.dumps({**stated}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(
                "the dataset's `app_preprocessing` has to be a dict of numbers, text and lists"
            ) from error

    def normalization(self) -> Normalization | None:
        return getattr(self._dataset, "normalization_in_the_model", None)

    def class_names(self) -> list[str] | None:
        names = getattr(self._dataset, "app_labels", None)
        if names is not None and not isinstance(names, list | tuple):
            raise InputError("the dataset's `app_labels` has to be a list, in the model's order")
        return None if names is None else [str(name) for name in names]

    def class_ids(self) -> list[int] | None:
        return getattr(self._dataset, "ids_of_the_labels", None)

    def load(self, index: int) -> Loaded:
        self._context.messenger.sample(self.id_of(index))
        seed_everything(self._seed, f"sample {index}")
        item = self._dataset[index]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(
                f"the loader gave a {type(item).__name__}; an item has to be `(inputs, label)`, "
                "with None for no label"
            )
        inputs = item[0] if isinstance(item[0], tuple | list) else (item[0],)
        if not inputs or not all(isinstance(tensor, torch.Tensor) for tensor in inputs):
            kinds = ", ".join(type(value).__name__ for value in inputs)
            raise InputError(
                f"the inputs are ({kinds}); they have to be a tensor or a tuple of them"
            )
        return Loaded(tuple(map(plain, inputs)), item[1])

    def each(self, drawn: Sequence[Sample]) -> Iterator[Loaded]:
        """Load drawn samples again, making sure that they are what the draw saw."""
        memory = MemoryGuard(self._context)
        for sample in drawn:
            loaded = self.load(sample["index"])
            if inputs_digest(loaded.inputs) != sample["sha256"]:
                raise InputError(
                    "the loader gave other tensors for this sample than it did before. An item may "
                    "depend on its index and on the global generators of random, numpy and torch, "
                    "which are seeded for each sample, but not on the time or on earlier items."
                )
            yield loaded
            memory.after_sample(tuple(it.shape for it in loaded.inputs))
        self._context.messenger.sample(None)
        memory.report()
