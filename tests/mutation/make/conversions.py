"""ONNX Runtime's optimisers, its quantisers and the two float16 converters, each as its documentation calls it."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxconverter_common import float16 as common_float16
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.transformers.onnx_model import OnnxModel

from ..healthy import BLOCK_QUANTISERS, Arrays, Healthy

BLOCK_SIZE = 32


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: Path) -> None:
        self.samples = iter([dict(np.load(inputs))])

    def get_next(self) -> Arrays | None:
        return next(self.samples, None)


def quantise_in_blocks(tool: str, source: Path, target: Path) -> None:
    config = {
        "nbits": nbits.DefaultWeightOnlyQuantConfig(BLOCK_SIZE, op_types_to_quantize=("MatMul", "Gather")),
        "nbits-qdq": nbits.DefaultWeightOnlyQuantConfig(BLOCK_SIZE, quant_format=quantization.QuantFormat.QDQ),
        "nbits-rtn": nbits.RTNWeightOnlyQuantConfig(),
        "nbits-k-quant": nbits.KQuantWeightOnlyQuantConfig(),
        "nbits-hqq": nbits.HQQWeightOnlyQuantConfig(BLOCK_SIZE),
    }[tool]
    model = onnx.load(source)
    if tool in ("nbits", "nbits-qdq"):
        # Four-bit tensors need opset 21, which the quantiser would declare without converting the nodes.
        model = onnx.version_converter.convert_version(model, 21)
    quantiser = nbits.MatMulNBitsQuantizer(model, block_size=BLOCK_SIZE, algo_config=config)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def optimise(source: Path, target: Path) -> None:
    """The level above this one saves a layout that depends on the processor."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(source, options)


def convert(model: Healthy, source: Healthy) -> None:
    shutil.copytree(source.folder, model.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "*.onnx"))
    tool = model.tool
    if tool in BLOCK_QUANTISERS:
        quantise_in_blocks(tool, source.graph, model.graph)
    elif tool == "optimised":
        optimise(source.graph, model.graph)
    elif tool.startswith("dynamic"):
        per_channel = tool == "dynamic-per-channel"
        weight_type = quantization.QuantType.QInt8 if per_channel else quantization.QuantType.QUInt8
        quantization.quantize_dynamic(source.graph, model.graph, per_channel=per_channel, weight_type=weight_type)
    elif tool == "static-qdq":
        quantization.quantize_static(source.graph, model.graph, Calibration(model.inputs), per_channel=True)
    elif tool == "static-qoperator":
        quantization.quantize_static(
            source.graph,
            model.graph,
            Calibration(model.inputs),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
        )
    elif tool == "float16-common":
        onnx.save(common_float16.convert_float_to_float16(onnx.load(source.graph), keep_io_types=True), model.graph)
    else:
        converted = OnnxModel(onnx.load(source.graph))
        converted.convert_float_to_float16(keep_io_types=True)
        converted.save_model_to_file(str(model.graph))
