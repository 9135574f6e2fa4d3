"""Image models as ONNX."""

import copy
import logging
import warnings
from importlib.util import find_spec

import torch

from catfast.data.labels import Classes
from catfast.errors import CatfastError
from catfast.inference.calibration import Calibration
from catfast.inference.network import NetworkScorer
from catfast.inference.scorers import Scorer


class _Probability(torch.nn.Module):
    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        self.calibration = calibration

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return self.calibration(logits).sigmoid()


def to_onnx(scorer: Scorer, calibration: Calibration, classes: Classes, threshold: float) -> bytes:
    if not isinstance(scorer, NetworkScorer):
        raise CatfastError("Only image models can be exported. For a table, use catfast predict.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise CatfastError("Exporting needs the onnx extra: pip install 'catfast[onnx]'")
    import onnx

    module = copy.deepcopy(scorer.module).cpu()
    network = torch.nn.Sequential(module, _Probability(calibration)).eval()
    # Two pictures, because the exporter would take a batch of one for a constant.
    pixels = torch.zeros(2, *scorer.architecture.input_shape, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter warns about its own internals.
        program = torch.onnx.export(
            network,
            (pixels,),
            input_names=["pixels"],
            output_names=["probability"],
            dynamic_shapes=({0: torch.export.Dim("pictures")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    facts = {
        "negative": classes.negative,
        "positive": classes.positive,
        "threshold": str(threshold),
    }
    onnx.helper.set_model_props(model, facts)
    return model.SerializeToString()
