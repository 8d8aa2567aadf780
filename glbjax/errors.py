"""The errors that a user can correct. This file imports nothing, so that `glbjax --help` answers at once."""


class InputError(ValueError):
    """Something the user can correct. The command line prints it with no traceback."""


class Refusal(InputError):
    """A sound policy and a sound environment that cannot run together."""
