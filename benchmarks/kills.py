"""kill -9 of the real commands, which train with torch: OUT PASSES. A pass is each step once, and 12 random moments."""

import subprocess
import sys
from pathlib import Path

from testbed.faults.kills import STEPS, Kills
from testbed.federation import Federation

DIGITS = {"classes": 10, "model": {"name": "mlp", "input": [1, 8, 8], "hidden": 16}, "training": {"steps": 2}}


def main(out: Path, passes: int) -> None:
    data = out / "data"
    split = ["data", "split", "builtin:digits", "--clients", "4", "--out", str(data)]
    subprocess.run([sys.executable, "-m", "shieldwall", *split], check=True)

    def commands(side: str, folder: Path) -> list[object]:
        if side == "coordinator":
            return ["server", "run", "--server-dir", folder, "--eval-data", data / "test.npz"]
        return ["client", "run", "--client-dir", folder, "--data", data / f"client-{int(folder.name[1:])}.npz"]

    with Federation(out) as federation:
        kills = Kills(federation, seed=0, commands=commands, evaluation={"every": 4, "attack": None}, **DIGITS)
        moments = [(side, step) for side, steps in STEPS.items() for step in [*steps, *[None] * 6]] * passes
        kills.rng.shuffle(moments)
        for done, moment in enumerate(moments, 1):
            kills.kill(*moment)
            print(f"Kill {done} of {len(moments)}: {moment}", file=sys.stderr)
        found = kills.finish_and_check()
    print(*(f"{count:>6} kills of a {side} {when}" for (side, when), count in sorted(kills.count.items())), sep="\n")
    print(
        *(f"{count:>6} {what}" for what, count in found.items()), "All jobs completed, and nothing is lost.", sep="\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
