"""What the trainer asks of every model."""

from torch import Tensor, nn

from catfast.nn.functional import binary_cross_entropy_with_logits


class Model(nn.Module):
    """Called with examples, a model gives their logits; with labels too, their mean loss.

    The loss goes through `forward` so that a model can fuse it with its last layer and still be
    wrapped by modules that only intercept `forward`.
    """

    input_shape: tuple[int, ...]

    def forward(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.logits(inputs) if labels is None else self.loss(inputs, labels)

    def logits(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits(inputs), labels)

    def adapt(self, inputs: Tensor) -> None:
        """Take the statistics that normalise pixels from a sample of the training pictures."""
