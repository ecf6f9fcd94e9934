"""Seeded random models, of awkward sizes, whose loss is smooth in every weight."""

import dataclasses
import math
import random

import numpy as np

from harness.graphs import Graph

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 17, 33)
# Where kernels use whole vectors, padding, chunks of rows and merged products.
WIDE_SIZES = (1, 24, 32, 32, 64, 64, 96, 131, 256)


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor of [batch, height, width]."""

    name: str
    height: int
    width: int


class RandomModel:
    def __init__(self, seed, may_mix_samples, sizes=SIZES, least_layers=0, sparse=False):
        self.sizes = sizes
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.graph = Graph()
        self.height, self.width, self.vocabulary = self.random.choices(sizes[1:], k=3)

        x = Value(self.graph.input("x", self.height, self.width), self.height, self.width)
        ids = self.graph.input("ids", self.height, dtype=np.int64)
        self.values = [x, self.same(x, "Gather", self.weight(self.vocabulary, self.width), ids)]
        layers = [
            *(self.linear, self.scale, self.activate, self.combine, self.normalize, self.attend),
            *(self.transpose, self.regroup, self.narrow, self.pool, self.flat_linear),
            *[self.gate, self.gate, self.trim] * (sizes is WIDE_SIZES),
            *[self.center] * may_mix_samples,
        ]
        chosen = self.random.choices(layers, k=10)
        for _ in range(least_layers):
            chosen.insert(self.random.randrange(len(chosen)), self.linear)
        for layer in [self.attend_by_heads, self.mix_experts] * 2 * sparse:
            chosen.insert(self.random.randrange(len(chosen)), layer)
        for layer in chosen:
            self.values.append(layer(self.random.choice(self.values[-3:])))

        terms = [self.graph.op("Sin", self.scale(value).name) for value in self.values]
        self.loss = self.graph.constant(len(terms), np.float32)  # Keeps the loss away from zero.
        for term in terms:
            self.loss = self.graph.op("Add", self.loss, self.graph.mean(term))

    def data(self, rows):
        return {
            "x": self.numbers.standard_normal((rows, self.height, self.width), dtype=np.float32),
            "ids": self.numbers.integers(self.vocabulary, size=(rows, self.height)),
        }

    def weight(self, *shape, scale=1.0):
        values = scale * self.numbers.standard_normal(shape)
        return self.graph.weight(f"w{len(self.graph.weights)}", values)

    def same(self, like, kind, *operands, **attributes):
        return Value(self.graph.op(kind, *operands, **attributes), like.height, like.width)

    def reshape(self, name, *shape):
        return self.graph.op("Reshape", name, self.graph.constant([-1, *shape]))

    def project(self, name, inputs, outputs):
        return self.graph.op("MatMul", name, self.weight(inputs, outputs, scale=inputs**-0.5))

    def linear(self, x):
        width = self.random.choice(self.sizes)
        return Value(self.project(x.name, x.width, width), x.height, width)

    def flat_linear(self, x):
        """Merges the batch with another dimension, and splits it off again."""
        width = self.random.choice(self.sizes)
        product = self.project(self.reshape(x.name, x.width), x.width, width)
        return Value(self.reshape(product, x.height, width), x.height, width)

    def gate(self, x):
        """Products of one operand."""
        width = self.random.choice(self.sizes)
        first, second = (self.project(x.name, x.width, width) for _ in range(2))
        return Value(self.graph.op("Mul", self.graph.op("Tanh", first), second), x.height, width)

    def trim(self, x):
        height = max(x.height - 1, 1)
        bounds = (self.graph.constant([value]) for value in (0, height, 1))
        return Value(self.graph.op("Slice", x.name, *bounds), height, x.width)

    def scale(self, x):
        shape = self.random.choice([(x.width,), (x.height, 1), (x.height, x.width), (1,)])
        return self.same(x, self.random.choice(["Add", "Mul"]), x.name, self.weight(*shape))

    def activate(self, x):
        return self.same(x, self.random.choice(["Tanh", "Sigmoid", "Erf", "Softmax"]), x.name)

    def combine(self, x):
        other = self.random.choice([value for value in self.values if value.height == x.height])
        if other.width == x.width:
            return self.same(x, self.random.choice(["Add", "Mul"]), x.name, other.name)
        joined = self.graph.op("Concat", x.name, other.name, axis=2)
        return Value(joined, x.height, x.width + other.width)

    def normalize(self, x):
        weights = self.weight(x.width), self.weight(x.width)
        # A small epsilon would amplify rounding where a row is nearly constant.
        return self.same(x, "LayerNormalization", x.name, *weights, epsilon=0.1)

    def attend(self, x):
        queries = self.same(x, "Tanh", self.project(x.name, x.width, x.width))
        scores = self.graph.op("MatMul", queries.name, self.transpose(x).name)
        return self.same(x, "MatMul", self.graph.op("Softmax", scores), x.name)

    def attend_by_heads(self, x):
        heads, op = self.random.choice([1, 2, 3, 4, 6]), self.graph.op

        def by_heads(*order):
            projected = self.project(x.name, x.width, 8 * heads)
            return op("Transpose", self.reshape(projected, x.height, heads, 8), perm=order)

        scores = op("MatMul", op("Tanh", by_heads(0, 2, 1, 3)), by_heads(0, 2, 3, 1))
        if self.random.random() < 0.5:
            future = np.triu(np.full((x.height, x.height), -np.inf), 1)
            scores = op("Add", scores, self.graph.constant(future, np.float32))
        mixed = op("MatMul", op("Softmax", scores), by_heads(0, 2, 1, 3))
        merged = self.reshape(op("Transpose", mixed, perm=[0, 2, 1, 3]), x.height, 8 * heads)
        return Value(merged, x.height, 8 * heads)

    def mix_experts(self, x):
        """A token of the input chooses for its whole row, so that rounding changes no choice."""
        experts, width = self.random.choice([2, 3, 5, 9]), self.random.choice(self.sizes)
        op, constant = self.graph.op, self.graph.constant
        table = constant(self.numbers.integers(experts, size=(self.vocabulary, x.height)))
        chosen = op("Gather", table, op("Gather", "ids", constant(0), axis=1))
        weights = op("Gather", self.weight(experts, x.width, width, scale=x.width**-0.5), chosen)
        product = op("MatMul", self.reshape(x.name, x.height, 1, x.width), weights)
        return Value(self.reshape(product, x.height, width), x.height, width)

    def transpose(self, x):
        return Value(self.graph.op("Transpose", x.name, perm=[0, 2, 1]), x.width, x.height)

    def regroup(self, x):
        size = x.height * x.width
        height = self.random.choice([n for n in range(1, math.isqrt(size) + 1) if size % n == 0])
        return Value(self.reshape(x.name, height, size // height), height, size // height)

    def narrow(self, x):
        start, stride = self.random.randrange(x.width), self.random.choice([1, 2])
        bounds = (self.graph.constant([value]) for value in (start, x.width, 2, stride))
        width = len(range(start, x.width, stride))
        return Value(self.graph.op("Slice", x.name, *bounds), x.height, width)

    def pool(self, x):
        return Value(self.graph.op("ReduceMean", x.name, self.graph.constant([1])), 1, x.width)

    def center(self, x):
        mean = self.graph.op("ReduceMean", x.name, self.graph.constant([0]))
        return self.same(x, "Add", x.name, self.graph.op("Cos", mean))
