"""The runtime of a real process."""

import time
from random import SystemRandom

from geminga.runtime import Runtime
from geminga.runtime.network import TcpNetwork
from geminga.runtime.os_disk import OsDisk


def real_runtime(*, direct_io: bool = True) -> Runtime:
    return Runtime(
        disk=OsDisk(direct_io=direct_io),
        network=TcpNetwork(),
        wall_clock_ms=lambda: time.time_ns() // 1_000_000,
        random=SystemRandom(),
    )
