"""Failures that the worker can explain itself."""


class InputError(Exception):
    """The model or the data is unusable. The message names the cause and the next step."""


class RecipeMismatch(InputError):
    """The recipe names something that the model or the data does not have."""


class NetworkRefused(BaseException):
    """Not an Exception, so that a library's retries and fallbacks do not swallow it."""
