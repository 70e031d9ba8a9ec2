"""One score for each class of each pixel, at the model's own resolution."""

from pathlib import Path

import transformers

from toolchain.worker.tasks.image_classification import Classifier


def build(repository: Path) -> Classifier:
    return Classifier(repository, transformers.AutoModelForSemanticSegmentation)
