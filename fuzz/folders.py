"""A folder as one input: a zip file, so that a finding can be unpacked and opened."""

import io
import json
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

from fuzz import plain

Files = dict[str, bytes]

_INDEX, _JOURNAL = "process-0/index.bin", "process-0/journal.bin"
_ROW = struct.Struct("<qI" + "QQI" * 3)
_NPY_HEADER = 10  # where its text starts
_DTYPES = "<f2 <f8 >f4 |b1 <i8 <u8 <c8 <U1 |S4 |V4 |V0 |O <M8[s] <m8 <f16 <f4,<f4 (2,)<f2"


def files_in(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def pack(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def unpack(data: bytes) -> Files:
    """libFuzzer starts with an empty input, which is an empty folder."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile:
        return {}


@contextmanager
def written(data: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="graphwidget-fuzz-") as root:
        for name, content in unpack(data).items():
            path = Path(root, *(part for part in name.split("/") if part != ".."))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            except OSError:  # too long a name, or a file where a folder has to be
                continue
        yield Path(root)


def change_npy(rng: Random, data: bytes) -> bytes:
    end = data.find(b"\n", _NPY_HEADER)
    roll = rng.random()
    if roll < 0.3 or end < 0:
        return rng.choice([plain.flip_bytes, plain.change_word])(rng, data)
    if roll < 0.5:
        header = plain.change_text(rng, data[_NPY_HEADER:end])
    else:
        shape = tuple(rng.choices([0, 1, 1, 1, 2, 3, 16, 2**40], k=rng.randrange(6)))
        dtype = rng.choice(["<f4", *_DTYPES.split()])
        header = repr({"descr": dtype, "fortran_order": roll < 0.6, "shape": shape}).encode()
    size = struct.pack("<H", (len(header) + 1) % 2**16)
    return data[: _NPY_HEADER - 2] + size + header + data[end:] + rng.randbytes(256)


def folder(by_suffix: Mapping[str, plain.Mutator]) -> plain.Mutator:
    """Changes, renames, copies or removes a file. Each suffix has the same chance."""

    def mutate(rng: Random, data: bytes) -> bytes:
        if not (files := unpack(data)):
            return data
        suffix = rng.choice(list(by_suffix))
        name = rng.choice([name for name in files if name.endswith(suffix)] or list(files))
        if (roll := rng.random()) < 0.8:
            files[name] = by_suffix[suffix](rng, files[name])
        elif roll < 0.85:
            del files[name]
        else:
            other = plain.change_string(rng, name, list(files)).replace("\0", "")
            files[other or "x"] = files.pop(name) if roll < 0.95 else files[name]
        return pack(files)

    return mutate


def _inlined(value: Any, journal: bytes) -> Any:
    """With each span replaced by what it points to."""
    if isinstance(value, dict):
        return {key: _inlined(item, journal) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) == 3 and all(type(number) is int and number >= 0 for number in value):
        blob = journal[value[0] : value[0] + value[1]]
        if blob and zlib.crc32(blob) == value[2]:
            try:
                return {"$record": _inlined(json.loads(zlib.decompress(blob)), journal)}
            except (zlib.error, ValueError):
                return {"$blob": blob}
    return [_inlined(item, journal) for item in value]


def _spanned(value: Any, spans: dict[bytes, list[int]]) -> Any:
    match value:
        case {"$record": record}:
            blob = zlib.compress(json.dumps(_spanned(record, spans)).encode(), 1)
        case {"$blob": bytes(blob)} | bytes(blob):
            pass
        case dict():
            return {key: _spanned(item, spans) for key, item in value.items()}
        case list():
            return [_spanned(item, spans) for item in value]
        case _:
            return value
    return spans.setdefault(blob, [sum(map(len, spans)), len(blob), zlib.crc32(blob)])


def change_run_records(rng: Random, data: bytes) -> bytes:
    """Changes a record inside a run's journal, and keeps the checksums right."""
    files = unpack(data)
    index, journal = files.get(_INDEX, b""), files.get(_JOURNAL, b"")
    starts = range(0, len(index) - _ROW.size - 3, _ROW.size + 4)
    rows = [_ROW.unpack_from(index, start) for start in starts]
    steps = [[_inlined(list(row[at : at + 3]), journal) for at in (2, 5, 8)] for row in rows]
    if not steps:
        return data
    plain.change_tree(rng, rng.choice(steps))
    spans: dict[bytes, list[int]] = {}
    files[_INDEX] = b""
    for old, step in zip(rows, steps, strict=True):
        try:
            row = _ROW.pack(*old[:2], *(n for span in _spanned(step, spans) for n in span))
        except (struct.error, TypeError):  # The change took a span away from the row.
            return data
        files[_INDEX] += row + struct.pack("<I", zlib.crc32(row))
    files[_JOURNAL] = b"".join(spans)
    return pack(files)
