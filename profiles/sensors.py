"""The GPU's clock and throttling, through NVML. Where NVML does not answer, they are unknown."""

from contextlib import suppress
from typing import NamedTuple

import pynvml

_THROTTLE_BITS = {"power": 0x4 | 0x80, "heat": 0x20 | 0x40, "hardware": 0x8}


class Reading(NamedTuple):
    sm_mhz: int | None = None
    throttles: tuple[str, ...] = ()


class Sensors:
    def __init__(self, uuid: str) -> None:
        self._handle = None
        self.driver_version = ""
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self.driver_version = pynvml.nvmlSystemGetDriverVersion()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def read(self) -> Reading:
        if self._handle is not None:
            with suppress(pynvml.NVMLError):
                reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
                return Reading(
                    pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM),
                    tuple(name for name, bits in _THROTTLE_BITS.items() if reasons & bits),
                )
        return Reading()
