"""The host's list of torchvision's weights is what the locked torchvision says."""

import json

from images.published_weights import FILE, published


def test_the_list_is_current():
    assert json.loads(FILE.read_bytes()) == published()
