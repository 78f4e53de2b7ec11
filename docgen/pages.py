"""The pages, each as its opening and then what follows from the code."""

from pathlib import Path

from docgen.commands import command_blocks
from docgen.keys import key_blocks
from fl_client.protocol.policy import Policy
from fl_core.job.schema import Job
from shieldwall.cli import app

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_OPENINGS = Path(__file__).with_name("openings")
_NOTICE = "<!-- Written by `python -m docgen`. Edit the code, or docgen/openings. -->"


def pages() -> dict[str, str]:
    """By the file's name."""
    generated = {
        "job-keys.md": key_blocks(Job, "Top level"),
        "commands.md": command_blocks(app, "shieldwall"),
        "policy.md": key_blocks(Policy, "Keys"),
    }
    return {name: "\n\n".join([_opening(name), *blocks, _NOTICE]) + "\n" for name, blocks in generated.items()}


def _opening(name: str) -> str:
    return (_OPENINGS / name).read_text("utf-8").strip()
