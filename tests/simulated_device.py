"""A second device without a GPU: tensors that compute on the CPU, but say that they are on "sim".

It is as strict as CUDA and MPS together. It refuses to mix its tensors with the CPU's, has no float64, and lacks the
operations that CUDA refuses in deterministic mode. It also notes each time that the host would have to wait for it.
torch cannot forget a device, so it lives in a process of its own: see `process`.
"""

import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
import pytorch_lightning as pl
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
NAME = "sim"

# From the list in torch.use_deterministic_algorithms, by the names of the kernels. Its NLLLoss is the one for images.
# Its cumsum is out of date: see `inclusive_deterministic_scan` in ATen/native/cuda/ScanUtils.cuh.
NOT_DETERMINISTIC = {
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
    *("max_unpool2d", "max_unpool3d", "nll_loss2d_forward", "_ctc_loss_backward", "_embedding_bag_backward"),
    *(f"upsample_{mode}_backward" for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
    *(f"reflection_pad{dimensions}d_backward" for dimensions in (1, 2, 3)),
    *("put", "histc", "median", "grid_sampler_2d_backward", "grid_sampler_3d_backward", "scatter_reduce"),
}
INDEXING = ("index", "index_put", "_index_put_impl")


@dataclass
class Record:
    waits: list[str] = field(default_factory=list)
    """Each as the operation, and the line that asked for it."""
    steps: dict[int, list[str]] = field(default_factory=dict)
    """The waits of the latest fit, from each step's start to the next one's."""
    largest: int = 0
    """The bytes of the largest tensor that was made."""


record = Record()


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        form = {"layout": held.layout} if held.is_sparse else {"strides": held.stride()}
        form |= {} if held.is_sparse else {"storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=f"{NAME}:0", **form)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"Simulated({self.held})"


def _run(operation, args, kwargs):
    name = operation.overloadpacket.__name__.removesuffix("_")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_from = any(isinstance(tensor, Simulated) for tensor in tensors)
    is_to = torch.device(kwargs["device"]).type == NAME if kwargs.get("device") else is_from
    if not (is_from or is_to):
        return operation(*args, **kwargs)
    if name == "_efficientzerotensor":  # it has no memory to wrap
        operation = aten.zeros.default
    _check(name, args, kwargs, tensors)
    if _waits(operation, name, args, kwargs, is_from, is_to):
        own = [frame for frame in traceback.extract_stack() if "lehr" in Path(frame.filename).parts[-4:]]
        record.waits.append(f"{name} in {Path(own[-1].filename).name}: {own[-1].line}" if own else name)
    held, options = tree_map(lambda leaf: leaf.held if isinstance(leaf, Simulated) else leaf, (args, kwargs))
    result = operation(*held, **options | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))
    if not is_to:
        return result
    if name in ("copy", "_foreach_copy") or (operation._schema.is_mutable and result is None):
        return None if result is None else args[0]
    wrapped = tree_map(_placed, result)
    if any(tensor.is_sparse for tensor in tensors):
        return args[0] if operation._schema.is_mutable else wrapped
    return return_and_correct_aliasing(operation, args, kwargs, wrapped)


def _placed(leaf):
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if leaf.dtype == torch.float64:
        raise TypeError("the simulated device, like MPS, has no float64")
    record.largest = max(record.largest, 0 if leaf.is_sparse else leaf.untyped_storage().nbytes())
    return Simulated(leaf)


def _check(name, args, kwargs, tensors):
    is_weighted = name == "bincount" and len(args) > 1 and args[1] is not None
    if (name in NOT_DETERMINISTIC or is_weighted) and torch.get_deterministic_debug_mode() == 2:
        raise RuntimeError(f"{name} does not have a deterministic implementation, but you set strict mode.")
    if name in INDEXING and isinstance(args[0], Simulated):  # indices may be the CPU's
        tensors = [args[0], *args[2:3]]
    strays = [tensor for tensor in tensors if not isinstance(tensor, Simulated) and tensor.ndim > 0]
    is_copy = name in ("copy", "_to_copy") or name.endswith("_like") or name.startswith("new_")
    if strays and not is_copy:
        raise RuntimeError(f"{name} expected all tensors to be on one device, but found {NAME} and cpu")


def _waits(operation, name, args, kwargs, is_from, is_to):
    """A copy waits unless it is non-blocking. So does whatever gives a number, or a size that depends on values."""
    if name == "_to_copy":
        return is_from != is_to and not (is_to and kwargs.get("non_blocking"))
    if name == "copy":
        target, source = (isinstance(tensor, Simulated) for tensor in args[:2])
        return target != source and not (target and (args[1].ndim == 0 or any(args[2:])))
    if name in INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or not isinstance(index, Simulated) for index in indices)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name == "_coalesce" or bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


class _Operations(TorchDispatchMode):
    """Also sees those that make a tensor from none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Functions(TorchFunctionMode):
    """The few that would go to a backend's own kernels without passing `_Operations`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and NAME in str(kwargs.get("device")):
            given = args[0] if isinstance(args[0], Simulated) else function(*args, **kwargs | {"device": "cpu"})
            return given.to(kwargs["device"], kwargs.get("dtype"))
        if function is torch.Tensor.__setitem__ and isinstance(args[0], Simulated) and not torch.is_tensor(args[2]):
            args = (*args[:2], args[0].new_full((), args[2]))
        if function is torch.lstm and isinstance(args[0], Simulated):
            function = decomposition_table[aten.lstm.input]
        return function(*args, **kwargs)


class _Backend(backend_registration._DummyBackendModule):
    """It draws from the CPU's generator, so that a run can be compared with the CPU's."""

    def manual_seed(self, seed):
        pass

    def get_rng_state(self, device=None):
        return torch.empty(0, dtype=torch.uint8)

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


class _Accelerator(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        pass


class _Steps(pl.Callback):
    def on_train_start(self, trainer, module):
        record.steps = {}

    def on_train_batch_start(self, trainer, module, *_):
        record.waits = record.steps.setdefault(trainer.global_step + 1, [])


class Trainer(pl.Trainer):
    """For `trainer._target_`."""

    def __init__(self, **arguments):
        strategy = pl.strategies.SingleDeviceStrategy(f"{NAME}:0")
        callbacks = [_Steps(), *arguments["callbacks"]]
        super().__init__(**arguments | {"accelerator": _Accelerator(), "strategy": strategy, "callbacks": callbacks})


def _keeping_weights(move):
    """A weight that moves stays the same object, as on CUDA. Left on, this switch would change how weights load."""

    def moving(*arguments, **options):
        before = torch.__future__.get_swap_module_params_on_conversion()
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return move(*arguments, **options)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(before)

    return moving


def _install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    torch.nn.Module._apply = _keeping_weights(torch.nn.Module._apply)
    torch.autograd.set_multithreading_enabled(False)
    torch.Generator = _Generator
    _Operations().__enter__()
    _Functions().__enter__()


def _call(pickled, folder):
    os.chdir(folder)
    record.__init__()
    return cloudpickle.loads(pickled)(), record


@contextmanager
def process():
    """Gives `call(function)`, which runs a local function where the device exists: its result, and the `Record`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install) as pool:
        yield lambda function: pool.submit(_call, cloudpickle.dumps(function), Path.cwd()).result()
