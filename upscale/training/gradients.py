"""A batch's loss and gradients, by the fastest means that the device has."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from upscale.engines.choice import triton_runs
from upscale.engines.cpu.target import host_target
from upscale.engines.torch_module import evaluate
from upscale.networks import Network
from upscale.system.errors import explain, warn
from upscale.training.kernels.integer_pass import IntegerPass
from upscale.training.losses import Loss
from upscale.training.parameters import Tensors, joined
from upscale.training.precision import quickest_type

_Pass = Callable[[Mapping[str, Tensor], Tensor, Tensor, Loss], tuple[Tensor, Tensors]]
_TOLERANCE = 0.1  # of the gradient's length; torch's own bf16 is some per cent off


class Gradients:
    """On x86, each thread takes some patches through our kernels. Elsewhere one pass takes all."""

    def __init__(self, network: Network, tied: bool, device: torch.device, threads: int) -> None:
        self._network, self._tied, self._threads = network, tied, threads
        on_x86 = device.type == "cpu" and host_target().triple.startswith("x86")
        self._integers = on_x86 and not any(conv.slopes for conv in network.convs)
        self._passes: dict[tuple[int, torch.Size], IntegerPass] = {}
        self._whole_pass: _Pass | None = None
        self._helpers = ThreadPoolExecutor(threads, initializer=partial(torch.set_num_threads, 1))
        # torch's idle threads spin, which would take the cores from ours.
        torch.set_num_threads(1 if self._integers or device.type == "cuda" else threads)

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss: Loss
    ) -> tuple[Tensor, Tensors]:
        """The mean loss of the patches, and its gradients."""

        def share_of_loss(large: Tensor, truth: Tensor) -> Tensor:
            return loss(large, truth) / len(small)

        if not self._integers:
            self._whole_pass = self._whole_pass or _best_pass(self._network, weights, small, truth)
            return self._whole_pass(weights, small, truth, share_of_loss)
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
        return value, gradients


def _best_pass(
    network: Network, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor
) -> _Pass:
    """The Triton kernels, if they serve this network and agree with torch on this batch."""
    by_torch = partial(torch_pass, network)
    if any(conv.slopes for conv in network.convs) or not triton_runs(small.device.type, "fp16"):
        return by_torch
    from upscale.training.cuda.fused_pass import FusedPass

    job = weights, small, truth, lambda large, truth: (large * truth).mean()  # it has no kinks
    expected, fused = joined(by_torch(*job)[1].values()), FusedPass(network)
    try:
        gap = (joined(fused(*job)[1].values()) - expected).norm() / expected.norm()
        if gap.item() > _TOLERANCE or (gap.isnan() and expected.any()):
            raise ArithmeticError(f"their gradient is {gap.item():.1%} off torch's")
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # such as a missing C compiler, or an old card
        warn(f"torch trains in place of the Triton kernels: {explain(error)}")
        return by_torch
    return fused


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
