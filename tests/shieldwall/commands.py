import pytest

from shieldwall.cli import main

DIGITS_JOB = """\
name: digits
classes: 10
model: {name: mlp, input: [1, 8, 8], hidden: 32}
rounds: 4
training: {learning_rate: 0.5, epochs: 2}
adversarial: {radius_scale: 0.1}
compression: {density: 0.5}
secure_aggregation: {group_size: 3}
evaluation: {every: 2}
"""


def command(capsys, *arguments):
    """The exit status, standard output and standard error."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code, *capsys.readouterr()
