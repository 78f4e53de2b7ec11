import queue
import threading

from fl_client.protocol.policy import Policy
from fl_client.runtime.preparer import Preparer
from fl_core.wire.messages import Offer
from testbed.toy import make_job


def test_the_latest_offer_is_answered_however_many_came_while_it_was_busy():
    go_on, answered = threading.Event(), queue.Queue()
    preparer = Preparer(Policy(), lambda _: go_on.wait())
    for number in range(600):
        preparer.add(Offer("job", make_job().to_json()), lambda _, number=number: answered.put(number))
    go_on.set()
    assert len(list(iter(lambda: answered.get(timeout=60), 599))) <= 256
