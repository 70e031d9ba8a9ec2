"""The `detection` loader for a Hub model, whose repository says most of the rest."""

from pathlib import Path
from typing import Any

import transformers

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.detection import Detection
from toolchain.worker.models import repository as hub

_PLAIN = {"mean": [0.0] * 3, "std": [1.0] * 3}


class HubDetection(Detection):
    def __init__(
        self, root: Path, *, repository: Path, task: str, size: list[int] | None, **others: Any
    ) -> None:
        processor = hub.preprocessor(repository, transformers.AutoImageProcessor)
        stated = [
            processor.size.get(it) or processor.size.get("shortest_edge")
            for it in ("height", "width")
        ]
        if not (size or all(stated)):
            raise RecipeMismatch("the repository states no size for a picture; set data.args.size")
        stats = {"mean": processor.image_mean, "std": processor.image_std}
        stats = stats if processor.do_normalize else _PLAIN
        # Our transform divides by 255.
        factor = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        normalize = {key: [round(it / factor, 9) for it in each] for key, each in stats.items()}
        names = ClassNames(hub.config(repository).id2label).in_order()
        known = None if names[0] == "LABEL_0" else names
        super().__init__(
            root, size=size or stated, normalize=normalize, known_classes=known, **others
        )
