"""Writes ONNX files directly: quicker than exporting, and able to say what no exporter would."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Values are named by strings. The first dimension of every input is the batch."""

    def __init__(self):
        self.inputs, self.weights, self.nodes = [], {}, []

    def input(self, name, *row_shape, dtype=np.float32):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, ["batch", *row_shape]))
        return name

    def weight(self, name, values):
        self.weights[name] = np.asarray(values, dtype=np.float32)
        return name

    def constant(self, values, dtype=np.int64):
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(values, dtype=dtype)))

    def op(self, kind, *operands, name=None, **attributes):
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], name=name, **attributes))
        return name

    def mean(self, value):
        return self.op("ReduceMean", value, keepdims=0)

    def model(self, loss):
        nodes = [*self.nodes, helper.make_node("Identity", [loss], ["loss"], name="result")]
        return self._model(
            nodes, [helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, [])]
        )

    def _model(self, nodes, results):
        weights = [numpy_helper.from_array(values, name) for name, values in self.weights.items()]
        graph = helper.make_graph(nodes, "test", self.inputs, results, weights)
        domains = sorted({node.domain for node in nodes})
        opsets = [helper.make_opsetid(domain, 1 if domain else 20) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, loss, folder):
        onnx.save(self.model(loss), folder / "model.onnx")
        return folder / "model.onnx"

    def save_outputs(self, outputs, folder):
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        onnx.save(self._model(self.nodes + nodes, results), folder / "model.onnx")
        return folder / "model.onnx"


def weighted_mean(weight, folder):
    """loss = the mean over the rows of x . w, so that w's gradient is the mean row."""
    graph = Graph()
    column = np.reshape(weight, (-1, 1))
    product = graph.op("MatMul", graph.input("x", len(column)), graph.weight("w", column))
    return graph.save(graph.mean(product), folder)
