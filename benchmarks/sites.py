"""Real daemons that do no training, as threads of one process: PARAMETERS FOLDER..."""

import resource
import sys
import threading
from pathlib import Path

import numpy as np

from fl_client.daemon import Daemon
from fl_client.folder import ClientFolder
from fl_client.policy import Policy
from tests.support import FixedLearner

UPDATE = 0.01

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    learner = FixedLearner(np.full(int(sys.argv[1]), UPDATE, np.float32))
    threads = [
        threading.Thread(target=Daemon(ClientFolder.open(Path(folder)), Policy(), learner).run)
        for folder in sys.argv[2:]
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
