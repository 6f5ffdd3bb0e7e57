"""What the package raises."""


class Error(RuntimeError):
    """gpualloc could not do what was asked. The message says why."""


class NotTrackedError(Error):
    """This process was not started by `gpualloc run`."""
