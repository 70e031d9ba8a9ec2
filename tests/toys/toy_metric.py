"""A metric that counts the letters of an answer."""

from toolchain.worker.metrics.base import Ratio


class Letters(Ratio):
    def observe(self, answer):
        return [len(answer.task.text_of(answer.result)), 1]
