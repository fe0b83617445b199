"""CUDA graphs' semantics on a CPU: capturing changes nothing, and a replay runs the same kernels on the same memory."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for argument, value in zip(kernel._schema.arguments, args, strict=False):
            if argument.is_write:
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in tree_leaves(value)]
        result = kernel(*args, **(kwargs or {}))
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        for kernel, args, kwargs, result in self.kernels:
            for old, new in zip(tree_leaves(result), tree_leaves(kernel(*args, **kwargs)), strict=True):
                if old is not None and old is not new:
                    old.data.copy_(new)


@contextlib.contextmanager
def capture(graph):
    try:
        with graph:
            yield
    finally:
        for tensor, before in reversed(graph.overwritten):
            tensor.data.copy_(before)


def simulate(script, monkeypatch):
    """Under --compile on, the script's CPU runs then capture graphs as they would on a GPU."""
    streams = {name: getattr(torch.cpu, name) for name in ("stream", "current_stream")}
    for name, stand_in in (streams | {"CUDAGraph": Graph, "graph": capture}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(script, "compile_for_cpu", script.capture_graph)
