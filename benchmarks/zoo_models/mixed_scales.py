"""Places in pixels beside scores, in one tensor. This file runs in the worker.

`read` is the app's part. It gives [candidates, coordinates] and [candidates, classes].
"""

import torch
from seeded import Seeded, scaled
from torch import nn

JOINTS = 9


def _cells(side):
    return torch.cartesian_prod(torch.arange(float(side)), torch.arange(float(side)))


class _Detector(Seeded):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 12, 4, 4), nn.ReLU())

    def read(self, rows):
        return rows[0, :, :4], rows[0, :, 4:]


class TwoLevels(_Detector):
    """Corners from distances, and the levels joined after the parts."""

    def __init__(self):
        super().__init__()
        self.down = scaled(nn.Conv2d(12, 12, 2, 2), 2)
        self.sides, self.classes = nn.Conv2d(12, 4, 1), scaled(nn.Conv2d(12, 3, 1), 8, -2)
        self.register_buffer("fine", _cells(6).T[None] + 0.5)
        self.register_buffer("coarse", _cells(3).T[None] + 0.5)

    def _level(self, features, centres, stride):
        near, far = self.sides(features).flatten(2).relu().split(2, 1)
        scores = self.classes(features).flatten(2).sigmoid()
        return torch.cat([(centres - near) * stride, (centres + far) * stride, scores], 1)

    def forward(self, x):
        x = self.body(x)
        levels = self._level(x, self.fine, 64), self._level(self.down(x).relu(), self.coarse, 128)
        return torch.cat(levels, 2)

    def read(self, columns):
        return super().read(columns.mT)


class InPlace(_Detector):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(12, 6, 1)
        self.head.weight.data[4:] *= 8
        self.head.bias.data[4:] = -1.5
        self.register_buffer("cells", _cells(6)[None])

    def forward(self, x):
        y = self.head(self.body(x)).flatten(2).mT.sigmoid()
        y[..., :2] = (y[..., :2] * 2 - 0.5 + self.cells) * 64
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 90
        return y


class TimesAVector(_Detector):
    def __init__(self):
        super().__init__()
        self.head = scaled(nn.Linear(12, 5), 6, 0)

    def forward(self, x):
        rows = self.head(self.body(x).flatten(2).mT).sigmoid()
        return rows * torch.tensor([640.0, 480.0, 640.0, 480.0, 1.0])


class TopAfterTheJoin(_Detector):
    def __init__(self):
        super().__init__()
        self.boxes, self.score = nn.Linear(12, 4), scaled(nn.Linear(12, 1), 10, -2)
        self.register_buffer("cells", _cells(6).repeat(1, 2)[None])

    def forward(self, x):
        x = self.body(x).flatten(2).mT
        rows = torch.cat([(self.boxes(x).tanh() + self.cells) * 70, self.score(x).sigmoid()], -1)
        best = rows[..., 4].topk(16).indices
        return rows.gather(1, best[..., None].expand(-1, -1, 5))


class _Pose(Seeded):
    shape = (1, 3, 12, 12)

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 3), nn.ReLU(), nn.Flatten())
        self.head = scaled(nn.Linear(128, 3 * JOINTS), 5)

    def read(self, joints):
        return joints.reshape(JOINTS, 3).split(2, 1)


class Stacked(_Pose):
    def forward(self, x):
        across, down, seen = self.head(self.body(x)).sigmoid().chunk(3, 1)
        return torch.stack([across * 192, down * 256, seen], -1)


class Interleaved(_Pose):
    def forward(self, x):
        y = self.head(self.body(x))
        y[:, 0::3] = y[:, 0::3] * 40 + 160
        y[:, 1::3] = y[:, 1::3] * 50 + 200
        y[:, 2::3].sigmoid_()
        return y


class OneLinear(_Pose):
    """No op shows the parts: the rows of the last layer have learned them."""

    def __init__(self):
        super().__init__()
        is_a_place = torch.arange(3 * JOINTS) % 3 < 2
        self.head.weight.data[is_a_place] *= 70
        self.head.bias.data[is_a_place] = 300

    def forward(self, x):
        return self.head(self.body(x))

    def read(self, joints):
        places, logits = super().read(joints)
        return places, logits.sigmoid()
