"""A task whose answer is a word: the name of the best class."""

from toolchain.worker.models.task import Task


class Naming(Task):
    def text_of(self, result):
        return "abcdefghij"[int(result["0"].argmax())] * 3
