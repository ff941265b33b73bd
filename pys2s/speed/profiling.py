"""What `pys2s bench --profile` shows: the time of each op, and the fallbacks from integers."""

import time
from typing import NamedTuple

from pys2s.devices.cpu import CpuBackend
from pys2s.devices.profile import Profile
from pys2s.errors import InputError
from pys2s.graph.ops import Value
from pys2s.graph.printing import Printer
from pys2s.options import DecodingOptions
from pys2s.translator import Translator


class Report(NamedTuple):
    table: list[list[str]]  # with a heading
    notes: list[str]


def profile(translator: Translator, lines: list[str], options: DecodingOptions) -> Report:
    """Translates the lines, and reports on each op under its name in `pys2s info --graph`.

    The translator must not have been used yet.
    """
    engine, backend = translator.engine, translator.engine.backend
    if not isinstance(backend, CpuBackend):
        raise InputError("--profile times the CPU's ops; on a GPU, use Nsight Systems")
    # The first run also packs the weights.
    translator.translate(lines, **options.changed())
    measured = backend.profile = Profile()
    began = time.perf_counter()
    try:
        translator.translate(lines, **options.changed())
    finally:
        backend.profile = None
    elapsed = time.perf_counter() - began

    (plan,) = engine.plans.values()
    printer = Printer(plan.graph)
    total = sum(measured.seconds.values())
    table = [["op", "ms", "share"]]
    for label, seconds in measured.seconds.items():
        title = printer.title(label) if isinstance(label, Value) else str(label)
        table.append([title, f"{seconds * 1000:.1f}", f"{seconds / total:.1%}"])
    rows = measured.rows
    notes = [
        f"ops, over all threads: {total * 1000:.1f} ms; the whole call: {elapsed * 1000:.1f} ms",
        _fallbacks("int16", rows["int16_fallbacks"], rows["int16"]),
        _fallbacks("screening", rows["screening_fallbacks"], rows["screened"]),
    ]
    return Report(table, notes)


def _fallbacks(name: str, fallbacks: int, rows: int) -> str:
    if not rows:
        return f"{name}: not used"
    return f"{name}: {fallbacks:,} of {rows:,} rows fell back ({fallbacks / rows:.2%})"
