"""The errors that users are meant to see without a traceback."""


class InputError(ValueError):
    """An invalid file, parameter or value that the user can correct; the message names it."""


class ChapterError(RuntimeError):
    """A chapter raised an exception; its executed notebook contains the traceback."""
