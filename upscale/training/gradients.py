"""A batch's loss and gradients, by the fastest means that the device has."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from upscale.engines.cpu.target import host_target
from upscale.engines.torch_module import evaluate
from upscale.networks import Network
from upscale.training.kernels.integer_pass import IntegerPass
from upscale.training.losses import Loss
from upscale.training.parameters import Tensors
from upscale.training.precision import quickest_type


class Gradients:
    """On x86, each thread takes some patches through our own kernels. Elsewhere torch does all."""

    def __init__(self, network: Network, tied: bool, device: torch.device, threads: int) -> None:
        self._network, self._tied, self._threads = network, tied, threads
        on_x86 = device.type == "cpu" and host_target().triple.startswith("x86")
        self._integers = on_x86 and not any(conv.slopes for conv in network.convs)
        self._passes: dict[tuple[int, torch.Size], IntegerPass] = {}
        self._helpers = ThreadPoolExecutor(threads, initializer=partial(torch.set_num_threads, 1))
        # torch's idle threads spin, which would take the cores from ours.
        torch.set_num_threads(1 if self._integers else threads)

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss: Loss
    ) -> tuple[float, Tensors]:
        """The mean loss of the patches, and its gradients."""

        def share_of_loss(large: Tensor, truth: Tensor) -> Tensor:
            return loss(large, truth) / len(small)

        if not self._integers:
            value, gradients = torch_pass(self._network, weights, small, truth, share_of_loss)
            return value.item(), gradients
        tasks = []
        shares = zip(small.chunk(self._threads), truth.chunk(self._threads), strict=True)
        for thread, (inputs, truths) in enumerate(shares):
            if (key := (thread, inputs.shape)) not in self._passes:
                self._passes[key] = IntegerPass(
                    self._network, inputs.shape, self._tied, host_target()
                )
            tasks.append(partial(self._passes[key], weights, inputs, truths, share_of_loss))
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
    truth: Tensor,
    loss_of: Loss,
) -> tuple[Tensor, Tensors]:
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in weights.items()}
    bf16 = small.is_cuda and quickest_type(small.device) == torch.bfloat16
    with torch.autocast(small.device.type, torch.bfloat16, enabled=bf16):
        large = evaluate(network, leaves, small)
    loss = loss_of(large.float(), truth)
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return loss.detach(), dict(zip(leaves, gradients, strict=True))
