"""A real daemon that does no training: PARAMETERS FOLDER."""

import sys
from pathlib import Path

import numpy as np

from fl_client.protocol.policy import Policy
from fl_client.runtime.daemon import Daemon
from fl_client.store.folder import ClientFolder
from testbed.toy import FixedLearner

UPDATE = 0.01

if __name__ == "__main__":
    learner = FixedLearner(np.full(int(sys.argv[1]), UPDATE, np.float32))
    Daemon(ClientFolder.open(Path(sys.argv[2])), Policy(), learner).run()
