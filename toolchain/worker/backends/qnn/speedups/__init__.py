"""Shortcuts through the QNN lowering. None changes a byte."""

from toolchain.worker.core.upstream import ONLY_1_6

MADE_FOR = {
    "channel_scales": ONLY_1_6,
    "cpu_vendor": ONLY_1_6,
    "input_lookup": ONLY_1_6,
    "observer_options": ONLY_1_6,
    "plain_export": ONLY_1_6,
}
