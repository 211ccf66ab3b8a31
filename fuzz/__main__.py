"""Fuzzes the parsers with atheris: `python -m fuzz [--seconds N] [target ...]`.

Any exception other than a GraphError, a slow input or a blow-up in memory is a failure, and the
input is left in build/fuzz/<target>/.
"""

import argparse
import os
import subprocess
import sys
import warnings
import zlib
from contextlib import suppress

from fuzz.targets import ROOT, seeds, target_names

_SLOW_SECONDS = 10
_MEGABYTES = 2_048


def fuzz(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["graphwidget"]):
        import graphwidget as gw
        from fuzz.targets import exercise

        warnings.simplefilter("ignore")
        corpus = ROOT / "build/fuzz" / name / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        # Readers are imported on first use, which has to happen in here.
        for number, seed in enumerate(seeds(name)):
            (corpus / f"seed-{number}").write_bytes(seed)
            with suppress(gw.GraphError):
                exercise(name, seed)

    def run(data: bytes) -> None:
        with suppress(gw.GraphError):
            # Looking at every result would starve the parser of attempts.
            exercise(name, data, thorough=zlib.crc32(data) % 4 == 0)

    options = {
        "max_total_time": seconds,
        "timeout": _SLOW_SECONDS,
        "rss_limit_mb": _MEGABYTES,
        "artifact_prefix": f"{corpus.parent}{os.sep}",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, str(corpus), *(f"-{key}={value}" for key, value in options.items())], run)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    given = parser.parse_args()
    if len(given.targets) == 1:
        fuzz(given.targets[0], given.seconds)
        return
    # libFuzzer ends the process when it is done.
    command = [sys.executable, "-m", "fuzz", "--seconds", str(given.seconds)]
    names = given.targets or target_names()
    failed = [name for name in names if subprocess.run([*command, name], check=False).returncode]
    print(f"{len(names) - len(failed)} of {len(names)} targets held. Failed: {failed or 'none'}")
    sys.exit(bool(failed))


main()
