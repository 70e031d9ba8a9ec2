"""Getting an image into the engine, with as few copies on its disk as it allows."""

import re
from collections.abc import Iterator
from contextlib import suppress

import docker
from docker.errors import DockerException, ImageNotFound

from toolchain.environment.image import ENVIRONMENT_LABEL, ImageLayer, image_archive, image_tag
from toolchain.executors.engine import Traits, connected

LOAD_TIMEOUT = 3600


def find_image(engine: docker.APIClient, digest: str) -> str | None:
    with suppress(ImageNotFound):
        image = engine.inspect_image(image_tag(digest))
        if (image["Config"].get("Labels") or {}).get(ENVIRONMENT_LABEL) == digest:
            return str(image["Id"])
    return None


def add_image(engine: docker.APIClient, traits: Traits, digest: str, layer: ImageLayer) -> str:
    """Returns the image's id."""
    if not traits.unpacks_as_it_reads:
        return _load(engine, digest, image_archive(digest, layer, with_content=True))
    # `import` unpacks the stream at once, but dates its image. A `load` that names the layer
    # without holding it then gives the image whose id follows from the lock alone.
    label = f"LABEL {ENVIRONMENT_LABEL}=draft"
    said = engine.import_image_from_data(layer.blocks(), changes=[label])
    if not (draft := re.search(r'"status":"(sha256:\w+)"', said)):
        raise DockerException(said.strip())
    try:
        return _load(engine, digest, image_archive(digest, layer, with_content=False))
    finally:
        engine.remove_image(draft[1])


def _load(engine: docker.APIClient, digest: str, archive: Iterator[bytes]) -> str:
    for reply in list(engine.load_image(archive)):
        # The containerd store reports a failed unpack as ordinary text, and keeps the image.
        if failure := reply.get("error") or re.search("Error unpacking.*", reply.get("stream", "")):
            with suppress(ImageNotFound):
                engine.remove_image(image_tag(digest))
            raise DockerException(failure if isinstance(failure, str) else failure[0])
    return str(engine.inspect_image(image_tag(digest))["Id"])


def remove_images() -> None:
    with connected(LOAD_TIMEOUT) as engine:
        for image in engine.images(quiet=True, filters={"label": ENVIRONMENT_LABEL}):
            engine.remove_image(image)
