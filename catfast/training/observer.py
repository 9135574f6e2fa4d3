"""How a run tells of its progress."""

from typing import Any

from catfast.errors import warn
from catfast.models.base import Model
from catfast.training.records import Progress


class Observer:
    """Override what you want to follow. By default notices are warnings and the rest is silent."""

    def notice(self, message: str) -> None:
        warn(message)

    def run_started(self, facts: dict[str, Any]) -> None:
        """`facts` has the keys device, kernels, seed and data of metrics.json."""

    def model_started(self, name: str, module: Model) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass

    def model_finished(self) -> None:
        pass


class SilentObserver(Observer):
    def notice(self, message: str) -> None:
        pass
