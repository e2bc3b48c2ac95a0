# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Evaluates the Core ML model inside a .pte file, where there is no Core ML.

Each operation is computed in fp32 and rounded to the type that MIL gives its result, so
fp16's range and precision count. How a device accumulates a sum is not modelled.
"""

import json
import tempfile
from pathlib import Path

import coremltools as ct
import numpy as np
import scipy.special
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import types
from executorch.backends.apple.coreml import executorchcoreml
from executorch.exir._serialize._program import deserialize_pte_binary


def _slices(begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def one(i):
        if squeeze_mask is not None and squeeze_mask[i]:
            return begin[i]
        return slice(
            None if begin_mask is not None and begin_mask[i] else begin[i],
            None if end_mask is not None and end_mask[i] else end[i],
            None if stride is None else stride[i],
        )

    return tuple(map(one, range(len(begin))))


def _slice_update(x, update, **where):
    x = x.copy()
    x[_slices(**where)] = update
    return x


def _dequantize(data, scale, offset=0):
    for axis, size in enumerate(data.shape):
        scale = np.repeat(scale, size // scale.shape[axis], axis)
    return (data.astype(np.float32) - offset) * scale


def _layer_norm(x, axes, epsilon, gamma=1, beta=0):
    x = x - x.mean(tuple(axes), keepdims=True)
    return x / np.sqrt(x.var(tuple(axes), keepdims=True) + epsilon) * gamma + beta


def _reduction(function):
    return lambda x, axes, keep_dims: function(x, tuple(axes), keepdims=bool(keep_dims))


def _turned(x, turn):
    return x.swapaxes(-1, -2) if turn else x


_OPERATIONS = {
    "abs": lambda x: np.abs(x),
    "add": lambda x, y: x + y,
    "cast": lambda x, dtype: x,
    "concat": lambda values, axis, interleave: np.concatenate(
        [np.atleast_1d(value) for value in values], axis
    ),
    "constexpr_blockwise_shift_scale": _dequantize,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "fill_like": lambda ref_tensor, value: np.full(ref_tensor.shape, value),
    "gather": lambda x, indices, axis, **unused: np.take(x, indices, axis),
    "gelu": lambda x, mode: x * scipy.special.ndtr(x),
    "greater_equal": lambda x, y: x >= y,
    "identity": lambda x: x,
    "layer_norm": _layer_norm,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "matmul": lambda x, y, transpose_x, transpose_y: (
        _turned(x, transpose_x) @ _turned(y, transpose_y)
    ),
    "mul": lambda x, y: x * y,
    "real_div": lambda x, y: x / y,
    "reduce_max": _reduction(np.max),
    "reduce_mean": _reduction(np.mean),
    "reduce_sum": _reduction(np.sum),
    "reshape": lambda x, shape: x.reshape(shape),
    "rsqrt": lambda x, epsilon: (x + epsilon) ** -0.5,
    "select": lambda cond, a, b: np.where(cond, a, b),
    "silu": lambda x: x * scipy.special.expit(x),
    "slice_by_index": lambda x, **where: x[_slices(**where)],
    "slice_update": _slice_update,
    "softmax": lambda x, axis: scipy.special.softmax(x, int(axis)),
    "squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "transpose": lambda x, perm: x.transpose(perm),
}


class Model:
    """A program that is one call to Core ML. It keeps its state between calls."""

    def __init__(self, path):
        program = deserialize_pte_binary(Path(path).read_bytes()).program
        plan = program.execution_plan[0]
        (call,) = plan.chains[0].instructions
        with tempfile.TemporaryDirectory() as folder:
            blob = program.backend_delegate_data[0].data
            assert executorchcoreml.unflatten_directory_contents(blob, folder)
            folder = Path(folder, "lowered_module")
            names = json.loads((folder / "metadata.json").read_text())
            package = ct.models.MLModel(
                str(folder / "model.mlpackage"), skip_model_load=True
            )
            spec = package.get_spec()
            mil = load(spec, spec.specificationVersion, package.weights_dir)
        self.function = mil.functions["main"]
        self.compile_specs = {s.key: s.value for s in plan.delegates[0].compile_specs}
        # The delegate pairs its arguments with these names by position.
        listed = names["inputNames"] + names["outputNames"]
        named = dict(zip(call.instr_args.args, listed, strict=True))
        self.inputs = [self.function.inputs[named[value]] for value in plan.inputs]
        outputs = dict(zip(names["outputNames"], self.function.outputs, strict=True))
        self.outputs = [outputs[named[value]] for value in plan.outputs]
        self.state = {
            variable: np.zeros(variable.shape, np.float16)
            for variable in self.function.inputs.values()
            if types.is_state(variable.sym_type)
        }

    def __call__(self, *arguments):
        values = dict(zip(self.inputs, arguments, strict=True))

        def find(variable):
            if isinstance(variable, (list, tuple)):
                return [find(item) for item in variable]
            value = np.asarray(values.get(variable, variable.val))
            return value.astype(np.float32) if value.dtype == np.float16 else value

        for operation in self.function.operations:
            kind, given = operation.op_type, operation.inputs
            if kind == "const":
                continue
            if kind == "read_state":
                result = self.state[given["input"]]
            elif kind == "coreml_update_state":
                result = self.state[given["state"]] = values[given["value"]]
            else:
                result = _OPERATIONS[kind](**{k: find(v) for k, v in given.items()})
            (output,) = operation.outputs
            values[output] = np.asarray(result).astype(
                types.nptype_from_builtin(output.dtype)
            )
            assert values[output].shape == tuple(output.shape), operation
        return [values[output] for output in self.outputs]
