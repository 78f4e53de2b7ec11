import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fl_client.training import step_noise
from fl_core.base.randomness import SecureRandom
from fl_core.learning.dp.private_gradient import PrivateGradient
from fl_core.privacy.gaussian import DpSgd
from testbed.toy import RECORD_DP, dp_sgd_of, make_job
from tests.fl_client.training.test_training import update_of

JOB = make_job(privacy=RECORD_DP)


def test_the_parts_are_new_noise_each_and_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(step_noise, "_VALUES_A_THREAD", 1000)
    drawn = []
    for threads in (1, 4):
        with ThreadPoolExecutor(threads) as pool:
            drawn.append(
                step_noise.begin_draw(dp_sgd_of(JOB, noise_multiplier=3), 9500, SecureRandom(bytes(32)), pool)()
            )
    np.testing.assert_array_equal(*drawn)
    assert (len(set(drawn[0])), round(drawn[0].std(), 1)) == (9500, 3)


def test_noise_is_never_being_drawn_while_a_samples_gradients_are_taken(monkeypatch):
    events, draw, add = [], DpSgd.draw, PrivateGradient.add_units
    gradients_began = threading.Event()

    def slow_draw(*arguments):
        gradients_began.clear()
        events.append("overlap" if gradients_began.wait(0.2) else "noise")
        return draw(*arguments)

    monkeypatch.setattr(DpSgd, "draw", slow_draw)
    monkeypatch.setattr(PrivateGradient, "add_units", lambda *arguments: (gradients_began.set(), add(*arguments)))
    update_of(JOB)
    assert events == ["noise", "noise"]
