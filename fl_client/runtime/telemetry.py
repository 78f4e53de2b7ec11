"""The device's temperature, power and memory, from sysfs and /proc. Any read may fail, and then gives None.

The figures leave the site, so they are coarse: fine ones would say more of the data than its size does.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fl_core.wire.messages import Heartbeat

log = logging.getLogger(__name__)

# Orin's modules slow themselves down at 99 °C.
JETSON_MAX_CELSIUS = 90.0

_COOLING_MARGIN = 5.0
# By a zone's type. The others are batteries, radios, and a Jetson's PMIC, which always says 50 or 100 °C.
_PROCESSORS = ("cpu", "gpu", "soc", "tj", "cv", "pkg")
_MEMORY_STEP = 1 << 26


@dataclass(frozen=True)
class Sensors:
    root: Path = Path("/")

    @property
    def is_jetson(self) -> bool:
        return (self.root / "etc/nv_tegra_release").exists()

    def heartbeat(self, phase: str) -> Heartbeat:
        return Heartbeat(phase, self.temperature_celsius(), self.power_watts(), *self._memory_bytes())

    def temperature_celsius(self) -> float | None:
        """Of the hottest processor."""
        zones = (self.root / "sys/devices/virtual/thermal").glob("thermal_zone*")
        readings = (
            _number(zone / "temp") for zone in zones if any(map(_text(zone / "type").__contains__, _PROCESSORS))
        )
        # A zone that is powered down says -256 °C.
        return max(
            (float(round(value / 1000)) for value in readings if value and -60_000 < value < 200_000), default=None
        )

    def power_watts(self) -> float | None:
        """The total where a rail measures it, and otherwise the sum of the rails."""
        rails = dict(self._rails())
        return round(rails.get("vdd_in", sum(rails.values())), 1) if rails else None

    def _rails(self) -> Iterator[tuple[str, float]]:
        for monitor in (self.root / "sys/class/hwmon").glob("hwmon*"):
            for channel in (1, 2, 3) if _text(monitor / "name") == "ina3221" else ():
                label = _text(monitor / f"in{channel}_label")
                millivolts, milliamps = (_number(monitor / f"{kind}{channel}_input") for kind in ("in", "curr"))
                # The memory's rail is fed from another, which already counts it.
                if label and millivolts is not None and milliamps is not None and not label.startswith("vddq"):
                    yield label, millivolts * milliamps / 1e6

    def _memory_bytes(self) -> tuple[float | None, float | None]:
        """In use, and in all. A Jetson's GPU shares it."""
        fields = {line.split(":")[0]: line.split()[1:2] for line in _text(self.root / "proc/meminfo").splitlines()}
        try:
            total, available = (1024 * int(fields[key][0]) for key in ("memtotal", "memavailable"))
        except (IndexError, KeyError, ValueError):
            return None, None
        return float((total - available) // _MEMORY_STEP * _MEMORY_STEP), float(total)


@dataclass
class Thermostat:
    sensors: Sensors
    max_celsius: float | None
    sleep: Callable[[float], None] = time.sleep
    cooling: bool = False

    def wait_while_hot(self, cancelled: Callable[[], bool]) -> None:
        """Returns at once under the limit, and otherwise when it is some degrees cooler."""
        if self.max_celsius is None or not self._is_over(self.max_celsius):
            return
        log.warning("The device is at %g °C or more. Pausing until it has cooled.", self.max_celsius)
        self.cooling = True
        while self._is_over(self.max_celsius - _COOLING_MARGIN) and not cancelled():
            self.sleep(1)
        self.cooling = False

    def _is_over(self, celsius: float) -> bool:
        return (reading := self.sensors.temperature_celsius()) is not None and reading >= celsius


def _text(path: Path) -> str:
    # A sensor that is not ready fails with EAGAIN, which Python's text layer turns into a TypeError.
    with suppress(OSError, TypeError, UnicodeError):
        return path.read_text().strip().lower()
    return ""


def _number(path: Path) -> int | None:
    with suppress(ValueError):
        return int(_text(path))
    return None
