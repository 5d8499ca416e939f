"""A torch program as one ONNX model, made by torch's exporter."""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch

from rlcore.compute.c import Parameter
from rlcore.errors import Error, missing_extra

_OPSET = 18


def onnx_model(
    trace: Callable[[], torch.export.ExportedProgram],
    inputs: Sequence[Parameter],
    outputs: Sequence[Parameter],
) -> bytes:
    """The program that `trace` gives, with its weights inside and its first axis named `batch`."""
    try:
        optimizer = importlib.import_module("onnxscript.optimizer")
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, "onnx") from error
    try:
        with _quietly():
            exported = torch.onnx.export(
                trace(),
                input_names=[each.name for each in inputs],
                output_names=[each.name for each in outputs],
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
                # Its rewrites take 1e-8 for 0, and so drop the epsilon that guards a division.
                optimize=False,
            )
            assert exported is not None
            optimizer.fold_constants(exported.model)
            optimizer.remove_unused_nodes(exported.model)
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise Error(f"torch cannot export the policy to ONNX: {reason}") from error
    model = exported.model_proto
    graph = model.graph
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param == batch:
                axis.dim_param = "batch"
    for value, each in zip((*graph.input, *graph.output), (*inputs, *outputs), strict=True):
        value.doc_string = each.about
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (graph, *graph.node):
        part.ClearField("metadata_props")
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of packages that it could have used."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
