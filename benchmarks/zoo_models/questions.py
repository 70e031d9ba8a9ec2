"""What an app would decide from a file's answers, beside what it would from the model's.

Each question takes the model and a pair of answers for each sample, and gives whether the file is
right and what was found.
"""

import torch

_LEAST_DB, _LEAST_DB_AT_A_SIZE = 5, 15
_MOST_REGRET = 5  # in points
_THRESHOLD, _CLEARLY = 0.5, 0.6  # rounding may decide a score between these either way
_NEAR = 0.02  # of the span of all places
_MOST_MISSED = 0.05


def values(model, pairs):
    """For outputs that have no known meaning."""
    figures, is_right = [], True
    for wanted, got in _by_output(pairs):
        if wanted.is_floating_point():
            figures.append(_db(wanted, got))
            is_right &= figures[-1] >= _LEAST_DB and _follows(wanted.double(), got.double())
        else:
            is_right &= _agreement(wanted, got) > 0.5
    return is_right, f"{min(figures):.0f} dB" if figures else "ids"


def classes(model, pairs):
    ((wanted, got),) = _by_output(pairs)
    belief, choice = wanted.softmax(-1), got.argmax(-1, keepdim=True)
    regret = 100 * float((belief.amax(-1, keepdim=True) - belief.gather(-1, choice)).mean())
    same = int((choice == wanted.argmax(-1, keepdim=True)).sum())
    is_right, figure = values(model, pairs)
    found = f"{figure}, regret {regret:.1f}, {same} of {len(pairs)} choices the same"
    return is_right and regret <= _MOST_REGRET, found


def detections(model, pairs):
    read = [(model.read(*wanted), model.read(*got)) for wanted, got in pairs]
    places = torch.cat([wanted[0] for wanted, _ in read])
    near = _NEAR * float(places.max() - places.min())
    clear, lost = map(sum, zip(*(_unmatched(*it, near) for it in read), strict=True))
    invented = sum(_unmatched(got, wanted, near)[1] for wanted, got in read)
    assert clear >= 40, f"the model has only {clear} detections"
    found = f"{clear - lost} of {clear} kept, {invented} invented"
    return max(lost, invented) <= _MOST_MISSED * clear, found


def _unmatched(one, other, near):
    """How many clear detections `one` has, and how many of them `other` lacks at that place."""
    is_clear, is_near = one[1] > _CLEARLY, torch.cdist(one[0], other[0], p=torch.inf) <= near
    is_matched = is_near.float() @ (other[1] > _THRESHOLD).float() > 0
    return int(is_clear.sum()), int((is_clear & ~is_matched).sum())


def events(model, pairs):
    """The first half of the samples hold one. The app's threshold lies between the two halves."""
    ((wanted, got),) = _by_output(pairs)
    (peaks, calm), (its_peaks, its_calm) = (it.flatten(1).amax(1).chunk(2) for it in (wanted, got))
    assert peaks.min() > calm.max(), "the model itself misses an event"
    threshold = (peaks.min() + calm.max()) / 2
    hits, alarms = int((its_peaks > threshold).sum()), int((its_calm > threshold).sum())
    is_right = max(len(peaks) - hits, alarms) <= _MOST_MISSED * len(peaks)
    found = f"{hits} of {len(peaks)} found, {alarms} false alarms"
    if model.is_a_measure:
        error = float((its_peaks / peaks - 1).abs().mean())
        return is_right and error <= 0.05, f"{found}, heights {error:.0%} off"
    return is_right, found


def integers(model, pairs):
    """Rounding may move an index, and all that follows from the file's own has to be exact."""
    matches = [
        (wanted == got).flatten()
        for _, (source, *derived) in pairs
        for wanted, got in zip(model.derive(source), derived, strict=True)
    ]
    exact, (wanted, got) = torch.cat(matches), _by_output(pairs)[0]
    agreement = _agreement(wanted, got, in_any_order=wanted.dtype != torch.bool)
    found = f"{int(exact.sum())} of {len(exact)} exact, {agreement:.0%} of the model's choices"
    return bool(exact.all()) and agreement >= 0.8, found


def every_size(model, pairs):
    figures = [min(map(_db, wanted, got)) for wanted, got in pairs]
    good = sum(it >= _LEAST_DB_AT_A_SIZE for it in figures)
    return good == len(pairs), f"{good} of {len(pairs)} sizes right, worst {min(figures):.0f} dB"


def _by_output(pairs):
    wanted, got = (map(torch.stack, zip(*side, strict=True)) for side in zip(*pairs, strict=True))
    return list(zip(wanted, got, strict=True))


def _db(wanted, got):
    return float((20 * (wanted.norm() / (wanted - got).norm()).log10()).clamp(max=200))


def _agreement(wanted, got, in_any_order=False):
    if in_any_order or wanted.dim() == 3:  # ranked ids
        return float((wanted[..., None] == got[..., None, :]).any(-1).float().mean())
    return float((wanted == got).float().mean())


def _follows(wanted, got):
    """Whether the two move together from sample to sample."""
    one, other = ((it - it.mean(0)).flatten() for it in (wanted, got))
    is_constant = float(one.norm()) <= 1e-5 * float(wanted.norm())
    return is_constant or float(one @ other) > 0.5 * float(one.norm() * other.norm())
