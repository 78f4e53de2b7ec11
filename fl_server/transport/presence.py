"""What a connected client says of itself. None of it is checked, so it is only ever shown."""

import math
import time
from dataclasses import dataclass, field

from fl_core.base.errors import printable
from fl_core.wire.messages import Heartbeat, Hello

_LONGEST = 80


@dataclass
class Presence:
    last_contact: float = field(default_factory=time.time)
    version: str = ""
    device: str = ""
    certificate_expires_at: float = 0.0
    """Of the certificate that it connected with. This alone is not its own word."""
    vitals: Heartbeat = field(default_factory=Heartbeat)

    def note(self, message: object) -> None:
        if isinstance(message, Hello):
            self.version, self.device = printable(message.version, _LONGEST), printable(message.device, _LONGEST)
        elif isinstance(message, Heartbeat):
            readings = {
                name: value
                for name, value in vars(message).items()
                if isinstance(value, float) and math.isfinite(value)
            }
            self.vitals = Heartbeat(printable(message.phase, _LONGEST), **readings)
