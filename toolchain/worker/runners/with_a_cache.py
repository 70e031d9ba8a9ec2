"""A file whose KV cache the app holds, as a driver sees it."""

from dataclasses import dataclass

import torch

from toolchain.worker.core.app_cache import AppCache
from toolchain.worker.core.calls import Call
from toolchain.worker.runners import Runner


@dataclass(frozen=True)
class WithACache:
    runner: Runner
    cache: AppCache

    def reset(self) -> None:
        self.cache.reset()

    def answer(self, call: Call) -> list[torch.Tensor]:
        return self.cache.keep(call, self.runner.answer(self.cache.whole(call)))
