"""Fuzzes one parser with Atheris (`pip install atheris`): NAME SECONDS OUT. What it finds is written under OUT.

An input fails if it raises anything but a clear refusal, takes 10 s, or takes the process past 1 GB.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fl_core", "fl_client", "fl_server", "yaml"]):
    from testbed.faults.parsers import PARSERS


def main(name: str, seconds: str, out: Path) -> None:
    parser, corpus = PARSERS[name](), out / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(parser.examples):
        (corpus / f"example-{number}").write_bytes(example)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]
    atheris.Setup([sys.argv[0], *limits, f"-artifact_prefix={corpus}-", "-print_final_stats=1", str(corpus)], parser)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
