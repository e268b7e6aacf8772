"""A bench whose kernels can be made to go wrong, on the GPU or, by emulation, on the CPU.

The variable FAULTS holds a fault for each `swizzle_size`, from 1 up, so one sweep tries them all.
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import stand_ins
from emulation import emulate
from tileprof.ops.gemm.arguments import GemmArguments
from tileprof.ops.gemm.epilogue import Epilogue
from tileprof.ops.transpose.cast.kernel import CastArguments
from tileprof.profiles.measure import bench
from tileprof.profiles.measure.bench import check, load, measure, open_problem, trace
from tileprof.profiles.measure.contenders import Function, OwnKernel
from tileprof.profiles.measure.replay import CaptureFailed
from tileprof.profiles.measure.timing import TimedBlock

__all__ = ["check", "load", "measure", "open_problem", "start", "trace"]


def start(device, runtime):
    sys.modules.update(stand_ins.MODULES if os.environ.get("STAND_INS") else {})
    bench.start(device, runtime, FaultyCpu if device.name.startswith("Pretend") else Faulty)


class Faulty(bench.Bench):
    def launcher(self, kernel, arguments):
        return super().bind(kernel, arguments)

    def open(self, problem, settings):
        super().open(problem, settings)
        self.launches = torch.zeros(64, dtype=torch.int64, device=self.device)

    def bind(self, kernel, arguments):
        faults = os.environ.get("FAULTS", "").split(",")
        is_gemm = isinstance(arguments, GemmArguments)
        band = arguments.scheduler.band if is_gemm else 1
        fault = faults[band - 1] if band <= len(faults) else ""
        if fault == "dropped_k_tile":
            arguments = arguments._replace(shape=arguments.shape._replace(k=arguments.shape.k - 64))
        if fault == "reads_gap":
            arguments = arguments._replace(shape=arguments.shape._replace(k=arguments.shape.k + 1))
        if fault == "unwritten_tile" and not is_gemm:
            arguments = arguments._replace(m=arguments.m - 8)
        elif fault == "unwritten_tile":
            arguments = arguments._replace(shape=arguments.shape._replace(m=arguments.shape.m - 8))
        if fault == "no_transforms":
            operands = kernel.spec.operands._replace(
                input_transforms=("identity",) * 2, epilogue=Epilogue()
            )
            kernel = SimpleNamespace(spec=replace(kernel.spec, operands=operands))
        launch = self.launcher(kernel, arguments)
        output = self.workload.outputs["out"]
        if isinstance(arguments, CastArguments):
            return launch
        address = arguments.tensor("d").address if is_gemm else arguments.target
        copy = next(i for i in range(output.copies) if output.address(i) == address)
        body = output.bytes(copy)

        def faulty():
            launch()
            if fault == "wrong_element":
                body[-1:].bitwise_xor_(0x40)
            if fault == "nan":
                body[2:4].fill_(0xFF)
            if fault == "write_past_end":
                body.as_strided((1,), (1,), body.storage_offset() + len(body)).zero_()
            if fault == "writes_gap":
                body[-1:].zero_()
            if fault in ("right_once", "right_until_timed"):
                count = self.launches[band].add_(1)
                body[1:2].bitwise_xor_((count > (1 if fault == "right_once" else 5)).byte() * 0x40)
            if fault == "crash":
                os.abort()
            if fault == "hang":
                time.sleep(1000)

        return faulty


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats torch's operations in place, and no Python."""

    def __init__(self, launch):
        super().__init__()
        self.steps = []
        try:
            with self:
                self.result = launch()
        except Exception as error:
            raise CaptureFailed(str(error)) from error

    @classmethod
    def _should_skip_dynamo(cls):
        """Else torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        step = partial(operation, *arguments, **keywords or {})
        result = step()
        if not (operation.is_view or "empty" in str(operation)):
            self.steps.append(lambda: result.copy_(step()))
        return result

    def __call__(self):
        for step in self.steps:
            step()
        return self.result


class FaultyCpu(Faulty):
    """A kernel takes 1 ms and a hundredth for each unit of `swizzle_size`; a baseline takes 2.

    A user's function takes 2, less a hundredth for each unit of its keyword BLOCK_M. A peer takes
    2, and cuBLASLt's second choice half of 1.
    """

    def open_device(self):
        return torch.device("cpu")

    def load(self, case, artifact):
        return SimpleNamespace(spec=case.kernel, resident=132 // artifact.record["cluster"])

    def launcher(self, kernel, arguments):
        return lambda: emulate(kernel.spec, arguments)

    def graph(self, contender, most_launches=None):
        replay, milliseconds = partial(contender, self.copies - 1), 2
        if isinstance(contender, OwnKernel):
            milliseconds = 1 + contender.case.flags().get("swizzle_size", 0) / 100
        if isinstance(contender, Function):
            replay = Recording(replay)
            milliseconds -= contender.case.cells().get("BLOCK_M", 0) / 100
            milliseconds /= 4 if "choice_2" in contender.cells.get("Operation", "") else 1

        def run(seconds):
            contender.prepare()
            replay()
            return TimedBlock([milliseconds] * 4, 1755, ("power",))

        def burst(pause, warm_up, count):
            """A millisecond for each launch, so that a test can read the counts off the row."""
            return run(0)._replace(samples=[count + warm_up / 1000 + pause / 1000])

        return SimpleNamespace(run=run, burst=burst, replay=replay, milliseconds=milliseconds)

    def other_processes(self):
        return int(os.environ.get("OTHER_PROCESSES", 0))
