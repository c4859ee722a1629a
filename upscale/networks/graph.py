"""A network as an ordered list of operations, and the facts that follow from it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from upscale.networks.operations import STAGES, Conv, Enlargement, Gate, Image, Node, enlarge, image
from upscale.system.errors import UsageError

Shapes = dict[str, tuple[int, ...]]  # of a checkpoint's tensors, by name


def in_order[T](outputs: Sequence[T], sources: Callable[[T], Sequence[T]]) -> list[T]:
    """All that `outputs` depend on, depth first, each after its own sources."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(output, False) for output in reversed(outputs)]
    while pending:  # not recursive: a deep SCNet would pass Python's recursion limit
        item, expanded = pending.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            pending.append((item, True))
            pending.extend((source, False) for source in reversed(sources(item)))
    return order


def last_readers[T](order: Sequence[T], sources: Callable[[T], Iterable[T]]) -> dict[T, T]:
    """For each item that is read, the one after which its memory is free."""
    return {source: item for item in order for source in sources(item)}


class Network:
    """The operations that compute `output` from the picture and the map that is `given`."""

    def __init__(self, output: Node, given: Node | None = None) -> None:
        self.output = output
        order = in_order([output], lambda node: () if node is given else node.sources)
        self.inputs = [node for node in order if node is given or isinstance(node, Image)]
        self.nodes = [node for node in order if node not in self.inputs]

    @property
    def scale(self) -> int:
        return self.output.scale

    @cached_property
    def shapes(self) -> Shapes:
        return {name: shape for node in self.nodes for name, shape in node.shapes.items()}

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @cached_property
    def macs(self) -> int:
        """Multiply-adds of the convolutions, for each pixel of the input picture."""
        return sum(node.macs for node in self.nodes)

    @property
    def widest(self) -> int:
        """The numbers in the largest map, for each pixel of the input picture."""
        return max(node.channels * node.scale**2 for node in self.nodes)

    @cached_property
    def readers(self) -> Counter[Node]:
        return Counter(source for node in self.nodes for source in node.sources)

    def fusable(self, node: Node) -> Conv | None:
        """The convolution that can do `node`'s work as it finishes, since nothing else reads it."""
        return next((s for s in node.sources if isinstance(s, Conv) and self.readers[s] == 1), None)

    def rebuilt(self, change: Callable[[Node], Node]) -> Network:
        """With each operation changed in turn. `change` gets it with its new sources."""
        twins: dict[Node, Node] = {node: node for node in self.inputs}
        for node in self.nodes:
            twins[node] = change(replace(node, sources=tuple(twins[s] for s in node.sources)))
        return Network(twins[self.output], next((n for n in self.inputs if n.sources), None))

    @cached_property
    def convs(self) -> list[Conv]:
        return [node for node in self.nodes if isinstance(node, Conv)]

    @cached_property
    def gates(self) -> list[Gate]:
        return [node for node in self.nodes if isinstance(node, Gate)]

    @cached_property
    def reach(self) -> int:
        """How many input pixels around its own an output pixel depends on, gates aside."""
        margins = {self.output: 0}  # each in its node's own pixels
        for node in reversed(self.nodes):
            for source in node.sources:
                margin = math.ceil(margins[node] * source.scale / node.scale) + node.radius
                margins[source] = max(margin, margins.get(source, 0))
        return max(math.ceil(margins[node] / node.scale) for node in self.inputs)


@dataclass(frozen=True)
class Architecture(ABC):
    """The sizes and choices that fix one network. A checkpoint records these fields."""

    family: ClassVar[str]
    scales: ClassVar[tuple[int, ...]] = tuple(STAGES)
    skip: ClassVar[Enlargement] = "bilinear"  # how the picture itself reaches the result
    scale: int

    def __post_init__(self) -> None:
        if self.scale not in self.scales:
            *others, last = map(str, self.scales)
            raise UsageError(
                f"this network's own scale is {', '.join(others)} or {last}, not {self.scale}"
            )

    @classmethod
    def recognised(cls, shapes: Shapes, scale: int | None) -> Self | None:
        """The size that other people's file has, if it is of this family. `scale` settles doubt."""
        return None

    @abstractmethod
    def describe(self, picture: Node) -> Node:
        """The residual that is added to the enlarged `picture`."""

    @cached_property
    def network(self) -> Network:
        picture = image()
        return Network(self.describe(picture) + enlarge(picture, self.skip, self.scale))
