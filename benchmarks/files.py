"""Start-up, and time and memory over long files: the bundled model on the command line."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import markdown
from pys2s.text.lines import read_lines


def command(source: Path, *flags: object, fails: bool = False) -> tuple[float, float]:
    """Runs `pys2s translate`, and returns the seconds until its exit and its peak memory in MB."""
    output = source.with_name(f"translated-{source.name}")
    arguments = ["translate", "-q", "-i", source, "-o", output, *flags]
    # Linux counts a parent's memory in its child's peak, so a small process starts the command.
    starter = (
        "import os, sys; pid = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], "
        "os.environ); _, status, usage = os.wait4(pid, 0); print(status, usage.ru_maxrss)"
    )
    began = time.perf_counter()
    status, peak = subprocess.check_output(
        [sys.executable, "-c", starter, "-m", "pys2s", *map(str, arguments)]
    ).split()
    if bool(int(status)) != fails:
        raise RuntimeError(f"pys2s translate on {source} ended with the status {int(status)}")
    return time.perf_counter() - began, int(peak) * 1024 / 1e6


def long_files(lines: list[str], folder: Path) -> None:
    """Prints the time and memory for one line, for many lines, and for one huge line.

    A number makes each line distinct. Decoding is kept short, so reading and writing count most.
    """
    lines = sorted(lines, key=len)[:1000]
    flags = ("--threads", 2, "--beam-size", 1, "--max-decoding-length", 3, "--compute-type", "int8")
    (folder / "long").write_text(lines[0])
    seconds, peak = min(command(folder / "long") for _ in range(5))
    rows = [["lines", "time", "peak MB"], ["1", f"{seconds:.2f} s", f"{peak:.0f}"]]
    for count in (100_000, 1_000_000):
        numbered = zip(range(count), itertools.cycle(lines))
        text = (f"{line[:-1]} {i // len(lines) + 1000}{line[-1]}\n" for i, line in numbered)
        with (folder / "long").open("w") as stream:
            stream.writelines(text)
        seconds, peak = command(folder / "long", *flags)
        rows.append([f"{count:,}", f"{seconds:.0f} s", f"{peak:.0f}"])
    (folder / "long").write_text("mot " * 25_000_000)
    seconds, peak = command(folder / "long", fails=True)
    print(markdown([*rows, ["one of 100 MB", f"refused in {seconds:.1f} s", f"{peak:.0f}"]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="French sentences; 4,000 distinct ones are used")
    arguments = parser.parse_args()
    lines = list(dict.fromkeys(read_lines(arguments.input)))
    lines = lines[:: max(1, len(lines) // 4000)][:4000]
    with tempfile.TemporaryDirectory() as folder:
        long_files(lines, Path(folder))


if __name__ == "__main__":
    main()
