"""A batch's loss and gradients, by the fastest means that the device has."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from upscale.engines.cpu.target import host_target
from upscale.engines.torch_module import evaluate
from upscale.networks import Network
from upscale.scoring.metrics import LUMA
from upscale.training.integer_layer import Tensors
from upscale.training.integer_pass import IntegerPass

Loss = Callable[[Tensor, Tensor], Tensor]  # of results and truths: the sum over their patches
_BAD_ERROR = 0.1
_LUMA_SHARE = 0.75  # the eye sees detail in brightness far better than in colour


def absolute_loss(large: Tensor, truth: Tensor) -> Tensor:
    return _softened(_by_patch(large - truth, torch.abs))


def root_squared_loss(large: Tensor, truth: Tensor) -> Tensor:
    """The root for each patch, so that the busiest patches do not take over."""
    return _softened((_by_patch(large - truth, torch.square) + 1e-8).sqrt())


def _softened(errors: Tensor) -> Tensor:
    """Their sum, in which a patch that is far out counts for little more than a bad one."""
    return _BAD_ERROR * (errors / _BAD_ERROR).log1p().sum()


def _by_patch(error: Tensor, size: Callable[[Tensor], Tensor]) -> Tensor:
    luma = size(error @ error.new_tensor(LUMA)).mean((1, 2))
    return torch.lerp(size(error).mean((1, 2, 3)), luma, _LUMA_SHARE)


class Gradients:
    """On x86, each thread takes some patches through our own kernels. Elsewhere torch does all."""

    def __init__(self, network: Network, tied: bool, device: torch.device, threads: int) -> None:
        self._network, self._tied, self._threads = network, tied, threads
        self._integers = device.type == "cpu" and host_target().triple.startswith("x86")
        self._passes: dict[tuple[int, torch.Size], IntegerPass] = {}
        self._helpers = ThreadPoolExecutor(threads, initializer=partial(torch.set_num_threads, 1))
        # torch's idle threads spin, which would take the cores from ours.
        torch.set_num_threads(1 if self._integers else threads)

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss: Loss
    ) -> tuple[float, Tensors]:
        """The mean loss of the patches, and its gradients."""

        def share_of_loss(truth: Tensor, large: Tensor) -> Tensor:
            return loss(large, truth) / len(small)

        if not self._integers:
            value, gradients = torch_pass(
                self._network, weights, small, partial(share_of_loss, truth)
            )
            return value.item(), gradients
        tasks = []
        shares = zip(small.chunk(self._threads), truth.chunk(self._threads), strict=True)
        for thread, (inputs, truths) in enumerate(shares):
            if (key := (thread, inputs.shape)) not in self._passes:
                self._passes[key] = IntegerPass(
                    self._network, inputs.shape, self._tied, host_target()
                )
            tasks.append(
                partial(self._passes[key], weights, inputs, partial(share_of_loss, truths))
            )
        others = [self._helpers.submit(task) for task in tasks[1:]]
        value, gradients = tasks[0]()
        for more_value, more in (other.result() for other in others):
            value += more_value
            torch._foreach_add_(list(gradients.values()), [more[name] for name in gradients])
        return value.item(), gradients


def torch_pass(
    network: Network,
    weights: Mapping[str, Tensor],
    small: Tensor,
    loss_of: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensors]:
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in weights.items()}
    bf16 = small.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(small.device.type, torch.bfloat16, enabled=bf16):
        large = evaluate(network, leaves, small)
    loss = loss_of(large.float())
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return loss.detach(), dict(zip(leaves, gradients, strict=True))
