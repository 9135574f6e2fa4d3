"""Image models as ONNX."""

import logging
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from catfast.errors import CatfastError
from catfast.inference.network import NetworkScorer
from catfast.models import plain_torch

if TYPE_CHECKING:
    from catfast.classifier import Classifier


def to_onnx(classifier: "Classifier") -> bytes:
    if not isinstance(classifier.scorer, NetworkScorer):
        raise CatfastError("Only image models can be exported. For a table, use catfast predict.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise CatfastError("Exporting needs the onnx extra: pip install 'catfast[onnx]'")
    import onnx

    network = torch.nn.Sequential(
        plain_torch(classifier.scorer.module).cpu(), torch.nn.Sigmoid()
    ).eval()
    # Two pictures, because the exporter would take a batch of one for a constant.
    pixels = torch.zeros(2, *classifier.preprocessing.shape, dtype=torch.uint8)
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
        "negative": classifier.classes.negative,
        "positive": classifier.classes.positive,
        "threshold": str(classifier.threshold),
    }
    onnx.helper.set_model_props(model, facts)
    return model.SerializeToString()
