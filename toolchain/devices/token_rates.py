"""How many tokens a model reads and writes in a second, from the times of its calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolchain.devices.results import Latency

# The methods whose first input is a row of the tokens that go into the KV cache.
_STEPS = {
    "text-generation": ("forward", "prefill_forward", "kv_forward"),
    "text2text-generation": ("decode",),
    "automatic-speech-recognition": ("decode",),
}


@dataclass(frozen=True)
class TokenRates:
    prefill: float | None
    prefill_chunk: int | None  # the most tokens that one timed call took
    decode: float | None


def token_rates(
    task: str | None, latencies: Sequence[Latency], chunk_len: int | None
) -> TokenRates | None:
    """A CPU file is also timed with more than `chunk_len` tokens, which no chat gives it."""
    steps = (it for it in latencies if it.method in _STEPS.get(task or "", ()))
    times = {it.shapes[0][-1]: it.median_ms for it in steps if it.median_ms}
    rates = {n: round(1000 * n / ms, 3) for n, ms in times.items() if n <= (chunk_len or n)}
    if not rates:
        return None
    chunk = max(rates) if max(rates) > 1 else None
    return TokenRates(rates[chunk] if chunk else None, chunk, rates.get(1))
