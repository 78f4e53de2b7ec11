"""A real daemon around the toy learner: FOLDER [N]. It kills itself just before its Nth effect."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

from fl_client.daemon import Daemon
from fl_client.effects import StoreCharge
from fl_client.folder import ClientFolder
from fl_client.policy import Policy
from tests.support import ToyLearner


class Doomed(Daemon):
    countdown = itertools.count(int(sys.argv[2]) if sys.argv[2:] else -1, -1)
    armed = False

    def _carry_out(self, effects):
        for effect in effects:
            self.armed = self.armed or isinstance(effect, StoreCharge)
            if self.armed and next(self.countdown) == 0:
                time.sleep(0.05)  # lets all that was sent arrive, which is the worst case for the ledger
                os.kill(os.getpid(), signal.SIGKILL)
            super()._carry_out([effect])


if __name__ == "__main__":
    folder = ClientFolder.open(Path(sys.argv[1]))
    Doomed(folder, Policy(), ToyLearner(folder.membership.name)).run()
