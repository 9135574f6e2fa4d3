"""How a run tells of its progress."""

from typing import TYPE_CHECKING, Any

from catfast.errors import notice_as_warning

if TYPE_CHECKING:  # They import torch, and `--help` imports this.
    from catfast.models.base import Model
    from catfast.training.records import Progress


class Observer:
    """Override what you want to follow. By default notices are warnings and the rest is silent."""

    def notice(self, message: str) -> None:
        notice_as_warning(message)

    def run_started(self, facts: dict[str, Any]) -> None:
        """`facts` has the keys device, kernels, seed and data of metrics.json."""

    def fold_started(self, number: int, count: int) -> None:
        """With `folds`: the models until `fold_finished` are this fold's. It counts from 1."""

    def fold_finished(self) -> None:
        pass

    def model_started(self, name: str, module: "Model") -> None:
        pass

    def progress(self, progress: "Progress") -> None:
        pass

    def model_finished(self) -> None:
        pass


class SilentObserver(Observer):
    def notice(self, message: str) -> None:
        pass
