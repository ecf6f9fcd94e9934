"""What a script can catch."""


class AccError(RuntimeError):
    """acc cannot go on. The message says why, and what to do."""


class CaptureError(AccError):
    """The script does something that the ranks cannot."""


class RankError(AccError):
    """A rank died or failed, and the tensors on the devices are lost."""
