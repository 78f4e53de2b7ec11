import pytest

from fl_client.runtime.telemetry import Sensors, Thermostat
from fl_core.wire.messages import Heartbeat

ZONES, RAILS = "sys/devices/virtual/thermal/thermal_zone", "sys/class/hwmon/hwmon3"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.fixture
def board(tmp_path):
    files = {"etc/nv_tegra_release": "# R36", f"{RAILS}/name": "ina3221"}
    for index, (kind, value) in enumerate(
        [("PMIC-Die", 100000), ("GPU-therm", 61400), ("cpu-thermal", 55000), ("cv0-thermal", -256000), ("soc0", "")]
    ):
        files |= {f"{ZONES}{index}/type": kind, f"{ZONES}{index}/temp": value}
    for index, (label, milliamps) in enumerate([("VDD_IN", 2000), ("VDD_CPU_GPU_CV", 800), ("VDD_SOC", 400)], 1):
        files |= {f"{RAILS}/in{index}_label": label, f"{RAILS}/in{index}_input": 5000}
        files[f"{RAILS}/curr{index}_input"] = milliamps
    write(tmp_path, files | {"proc/meminfo": "MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable: 6291456 kB"})
    return Sensors(tmp_path)


def test_a_board_gives_its_hottest_processor_its_total_power_and_its_memory(board):
    assert (board.is_jetson, board.heartbeat("idle")) == (True, Heartbeat("idle", 61, 10, 2 << 30, 8 << 30))


def test_without_a_total_the_rails_are_added(board):
    write(board.root, {f"{RAILS}/in1_label": "VDD_GPU_SOC"})
    assert board.power_watts() == 16


def test_a_machine_without_sensors_gives_no_figures(tmp_path):
    assert Sensors(tmp_path).heartbeat("idle") == Heartbeat("idle")


def test_training_pauses_when_hot_until_it_is_five_degrees_cooler(board):
    readings, phases = [54_000, 56_000, 59_000], []

    def sleep(_):
        phases.append(thermostat.cooling)
        write(board.root, {f"{ZONES}1/temp": readings.pop(), f"{ZONES}2/temp": 40_000})

    thermostat = Thermostat(board, 60, sleep)
    thermostat.wait_while_hot(lambda: False)
    assert (phases, thermostat.cooling) == ([True] * 3, False)
    thermostat.wait_while_hot(lambda: False)
    assert len(phases) == 3
