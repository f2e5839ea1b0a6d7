"""The error for input that is well formed, but larger than a stated limit."""


class LimitError(ValueError):
    pass
