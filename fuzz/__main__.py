"""Fuzzes the parsers with atheris: `python -m fuzz [--seconds N] [target ...]`.

Any exception other than a GraphError, a slow input or a blow-up in memory is a fault, and the
input is left in build/fuzz/<target>/.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from random import Random

_ROOT = Path(__file__).parents[1]
_OUTPUT = _ROOT / "build/fuzz"
_MEMORY_BYTES = 3 << 30
_LONGEST_INPUT = 100_000
# Instrumented code is several times slower, so only the parsers guide the search.
_GUIDES = (".formats.", ".devices.", ".storage.", ".mindspore_dump.", ".slicing")


def _start(name: str):
    """The target, its findings, and its seeds, each tried once so that its reader is imported."""
    from fuzz.findings import Findings
    from fuzz.targets import TARGETS

    warnings.simplefilter("ignore")
    target, corpus = TARGETS[name], _OUTPUT / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = target.seeds()
    slow = [] if (corpus / f"seed-{len(seeds)}").exists() else target.slow_seeds()
    for number, seed in enumerate([*seeds, *slow]):
        (corpus / f"seed-{number}").write_bytes(seed)
    for seed in seeds:
        target.exercise(seed, True)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    return target, Findings(target, corpus.parent), corpus


def _finish(name: str, findings) -> None:
    counts = f"{findings.tried:,} inputs, {findings.accepted:,} read, {len(findings.sizes)} faults"
    print(f"{name}: {counts}", flush=True)
    os._exit(bool(findings.sizes))  # libFuzzer takes any other way out for a crash


def search(name: str, seconds: int) -> None:
    import atheris

    paths = (path.relative_to(_ROOT) for path in _ROOT.glob("graphwidget/**/*.py"))
    modules = (".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths)
    others = [module for module in modules if not any(part in f"{module}." for part in _GUIDES)]
    with atheris.instrument_imports(include=["graphwidget"], exclude=others):
        target, findings, corpus = _start(name)
    deadline = None
    read: set[int] = set()  # the hashes of the inputs that gave a result
    parents = dict.fromkeys(target.seeds())  # those of them that are in the corpus

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        nonlocal deadline  # The clock starts once the corpus has been read.
        deadline = deadline or time.process_time() + seconds
        rng = Random(seed)
        if hash(data) in read:
            parents[data] = None
        elif rng.random() < 0.9:  # Changing a refused input mostly gives another.
            data = rng.choice(list(parents))
        changed = data
        for _ in range(rng.choice([1, 1, 2, 3])):
            changed = target.mutate(rng, changed)
        if rng.random() < 0.05 and not data.startswith(b"PK"):
            changed = atheris.Mutate(changed[:longest], longest)  # it knows what was compared
        return changed if len(changed) <= longest else data

    def run(data: bytes) -> None:
        if deadline and time.process_time() > deadline:
            _finish(name, findings)
        if findings.attempt(data, thorough=zlib.crc32(data) % target.thorough_every == 0):
            read.add(hash(data))

    options = {
        "max_len": _LONGEST_INPUT,
        "len_control": 0,
        "mutate_depth": 2,
        "cross_over": 0,
        "reduce_inputs": 0,
        "timeout": 600,  # for a hang in compiled code, which no Python signal ends
        "rss_limit_mb": 0,
        "artifact_prefix": f"{corpus.parent}{os.sep}",
        "verbosity": 0,
    }
    arguments = [name, str(corpus), *(f"-{key}={value}" for key, value in options.items())]
    atheris.Setup(arguments, run, custom_mutator=mutate)
    atheris.Fuzz()


def stretch(name: str, seconds: int) -> None:
    """Large inputs get no guidance: instrumented, honest work on them would look slow."""
    target, findings, corpus = _start(name)
    paths, rng = sorted(corpus.glob("seed-*")), Random()
    deadline = time.process_time() + seconds
    while target.stretch and time.process_time() < deadline:
        data = target.stretch(rng, rng.choice(paths).read_bytes())
        findings.attempt(data, thorough=rng.random() < 0.25)
    _finish(f"{name}, stretched", findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=60, help="of processor time for each pass")
    parser.add_argument("--only", choices=["search", "stretch"], help="one of the two passes")
    parser.add_argument("--replay", type=Path, help="runs one target on this input")
    given = parser.parse_args()
    if given.only and len(given.targets) == 1:
        {"search": search, "stretch": stretch}[given.only](given.targets[0], given.seconds)

    from fuzz.targets import TARGETS

    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"no target {min(unknown)}; there are {', '.join(TARGETS)}")
    if given.replay:
        TARGETS[given.targets[0]].exercise(given.replay.read_bytes(), True)
        return
    command = [sys.executable, "-m", "fuzz", "--seconds", str(given.seconds), "--only"]
    failed = [
        f"{name} ({part})"
        for name in given.targets or TARGETS
        for part in ([given.only] if given.only else ["search", "stretch"])
        if part == "search" or TARGETS[name].stretch
        if subprocess.run([*command, part, name], check=False).returncode
    ]
    print(f"Failed: {', '.join(failed) or 'none'}")
    sys.exit(bool(failed))


main()
