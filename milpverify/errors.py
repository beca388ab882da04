"""The one exception that users are expected to handle."""


class InputError(ValueError):
    """Bad input. The message is one line that names the file or option, and the cause."""
