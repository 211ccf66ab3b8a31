"""All the statistics of host memory in one pass, compiled by Numba and cached on disk.

Numba knows that its cache is stale only from this file, so the compiled code uses no other.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

FLOAT32, FLOAT16, BFLOAT16, FLOAT64, INT64, UINT8 = range(6)

# A team is the addresses of these, and then of a worker, as int64.
TEAM = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
LEAST_PIECE = 2**15  # elements, that are worth a thread
_BLOCK = 4096  # stays in the first cache; a longer float32 sum drifts
_ANY_ORDER = {"reassoc", "contract", "nsz"}  # lets sums vectorise, and assumes nothing of NaN
_njit: Any = numba.njit  # Its stubs lack some of its options.
_helper: Callable[[Any], Any] = _njit(
    fastmath=_ANY_ORDER, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
_intrinsic: Callable[[Any], Any] = intrinsic
i32, u32, i64, f32, f64 = np.int32, np.uint32, np.int64, np.float32, np.float64


@_intrinsic
def _pointer(context: Any, address: Any, kind: Any) -> Any:
    pointer = types.CPointer(kind.dtype)  # type: ignore[no-untyped-call]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.int64, kind), generate


@_intrinsic
def _on_stack(context: Any) -> Any:
    """The address of room for one block of float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_value_type(types.float64), _BLOCK)
        return builder.ptrtoint(room, context.get_value_type(types.int64))

    return types.int64(), generate


@_intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    """Asks for a cache line. An address that is not ours does no harm."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        call = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(call, [builder.inttoptr(args[0], byte), word(0), word(2), word(1)])

    return types.void(types.int64), generate


@_intrinsic
def _ask(context: Any, function: Any) -> Any:
    """Calls `int function(void)`, given its address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), []).as_pointer())
        return builder.sext(builder.call(pointer, []), ir.IntType(64))

    return types.int64(types.int64), generate


@_intrinsic
def _call_team(context: Any, function: Any, worker: Any, job: Any, threads: Any) -> Any:
    """`GOMP_parallel(worker, job, threads, 0)`, given its address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        long, word = ir.IntType(64), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [long, long, word, word])
        function = builder.inttoptr(args[0], kind.as_pointer())
        builder.call(function, [args[1], args[2], builder.trunc(args[3], word), word(0)])

    return types.void(*[types.int64] * 4), generate


@_helper
def _share_out(job_address: int, threads: int) -> None:
    """A job begins with its team, and its number of pieces."""
    team = _pointer(_pointer(job_address, i64)[0], i64)
    # All threads take part, since OpenMP ends those that a region leaves out.
    _call_team(team[0], team[3], job_address, threads)


@_helper
def _own_pieces(job_address: int) -> Any:
    """By the thread's number, as PyTorch's ops divide a tensor: each finds its own in its cache."""
    job = _pointer(job_address, i64)
    team = _pointer(job[0], i64)
    return _ask(team[1]), job[1], _ask(team[2])


@_helper
def _width(code: int) -> int:
    return 8 if code in (FLOAT64, INT64) else 4 if code == FLOAT32 else 1 if code == UINT8 else 2


@_helper
def _narrow(source: int, code: int, count: int, target: int) -> None:
    """Writes the elements as float32."""
    bits = _pointer(target, i32)
    if code == FLOAT32:
        words = _pointer(source, i32)
        for i in range(count):
            bits[i] = words[i]
    elif code == BFLOAT16:
        halves = _pointer(source, np.uint16)
        for i in range(count):
            bits[i] = halves[i] << 16
    elif code == FLOAT16:
        halves = _pointer(source, np.uint16)
        for i in range(count):
            size = i32(halves[i] & 0x7FFF)
            normal = i32(i32(size << 13) + i32(0x70000000 if size >= 0x7C00 else 0x38000000))
            subnormal = f32(f32(size) * f32(2.0**-24)).view(i32)
            bits[i] = i32(subnormal if size < 0x400 else normal) | i32((halves[i] & 0x8000) << 16)
    else:
        octets, values = _pointer(source, np.uint8), _pointer(target, f32)
        for i in range(count):
            values[i] = octets[i]


@_helper
def _widen(source: int, code: int, count: int, target: int) -> None:
    """Writes the elements as float64."""
    wide = _pointer(target, f64)
    if code == INT64:
        whole = _pointer(source, i64)
        for i in range(count):
            wide[i] = whole[i]
    elif code == FLOAT64:
        doubles = _pointer(source, f64)
        for i in range(count):
            wide[i] = doubles[i]
    else:
        singles = _pointer(source, f32)
        for i in range(count):
            wide[i] = singles[i]


@_helper
def _ordinary(address: int, count: int) -> Any:
    """Of float32. The first result is False where float32 arithmetic will not do.

    Bounds are taken on the bits, which vectorises and puts NaN at the ends. Each half has sums of
    its own, since one chain of additions would keep the processor waiting.
    """
    values, bits, half = _pointer(address, f32), _pointer(address, u32), count // 2
    for page in range(0, count * 4, 4096):  # The processor's own prefetching stops at each page.
        for line in range(0, 256, 64):
            _prefetch(address + count * 4 + page + line)
    least = most = bits[count - 1]
    most_signed, odd = i32(most), values[count - 1] if count % 2 else f32(0)
    total, squares, sizes, zeros = odd, odd * odd, abs(odd), i32(count % 2 and odd == 0)
    other_total = other_squares = other_sizes = f32(0)
    for i in range(half):
        a, b, first, second = values[i], values[half + i], bits[i], bits[half + i]
        least, most = min(least, min(first, second)), max(most, max(first, second))
        most_signed = max(most_signed, max(i32(first), i32(second)))
        total, squares, sizes = total + a, squares + a * a, sizes + abs(a)
        other_total, other_squares = other_total + b, other_squares + b * b
        other_sizes, zeros = other_sizes + abs(b), i32(zeros + i32(a == 0) + i32(b == 0))
    total, squares, sizes = total + other_total, squares + other_squares, sizes + other_sizes
    low = f64(u32(most if most >> 31 else least).view(f32))
    high = f64(u32(u32(most_signed) if most_signed >= 0 else least).view(f32))
    if low == high:
        return math.isfinite(low), low, high, low, 0.0, abs(low) * count, zeros
    if not (low > -1e15 and high < 1e15 and (low < -1e-12 or high > 1e-12)):
        return False, low, high, 0.0, 0.0, 0.0, zeros
    mean = f64(total) / count
    spread = f64(squares) - mean * mean * count
    if spread * 8 < squares:  # The difference has lost its digits.
        centre, total, squares = f32(mean), f32(0), f32(0)
        for i in range(count):
            value = values[i] - centre
            total, squares = total + value, squares + value * value
        mean, spread = f64(centre) + f64(total) / count, f64(squares) - f64(total) ** 2 / count
    return True, low, high, mean, spread, f64(sizes), zeros


@_helper
def _careful(address: int, count: int, unit: float) -> Any:
    """Of any float64. Means and sums are in `unit`."""
    values, bits = _pointer(address, f64), _pointer(address, i64)
    least, most = 2**63 - 1, -(2**63 - 1)
    finite = above = below = zeros = 0
    total = sizes = 0.0
    scale = 1 / unit
    for i in range(count):
        value, key = values[i], bits[i] ^ ((bits[i] >> 63) & (2**63 - 1))
        usable = abs(value) < np.inf
        least, most = (
            min(least, key if usable else 2**63 - 1),
            max(most, key if usable else -(2**63 - 1)),
        )
        finite, zeros = finite + usable, zeros + (value == 0)
        above, below = above + (value == np.inf), below + (value == -np.inf)
        value = value * scale if usable else 0.0
        total, sizes = total + value, sizes + abs(value)
    low = i64(least ^ ((least >> 63) & (2**63 - 1))).view(f64)
    high = i64(most ^ ((most >> 63) & (2**63 - 1))).view(f64)
    mean, spread = low * scale if low == high else total / finite, 0.0
    for i in range(count):
        distance = values[i] * scale - mean if abs(values[i]) < np.inf else 0.0
        spread += distance * distance
    return finite, low, high, mean, spread, sizes, zeros, above, below


def _measure(
    address: int, code: int, count: int, run: int, stride: int, repeats: int, row_address: int
) -> int:
    """Writes a `TensorSummary` as ten float64, and returns its `kinds`.

    The elements lie in runs of `run`, whose starts are `stride` elements apart.
    """
    narrow, wide = _on_stack(), _on_stack()
    is_wide = code in (FLOAT64, INT64)
    width, unit = _width(code), 1.0
    while True:
        low, high, mean, spread, sizes = np.inf, -np.inf, 0.0, 0.0, 0.0
        finite = zeros = above = below = done = 0
        while done < count:
            size, filled, block = min(_BLOCK, count - done), 0, narrow
            while filled < size:
                within = done % run
                source = address + (done // run * stride + within) * width
                taken = min(size - filled, run - within)
                if is_wide:
                    _widen(source, code, taken, wide + filled * 8)
                elif code == FLOAT32 and taken == size:
                    block = source
                else:
                    _narrow(source, code, taken, narrow + filled * 4)
                filled, done = filled + taken, done + taken
            usual, n = False, size
            if not is_wide:
                usual, a, b, centre, scatter, magnitudes, nothing = _ordinary(block, size)
                if not usual:
                    _widen(block, i64(FLOAT32), size, wide)
            if not usual:
                n, a, b, centre, scatter, magnitudes, nothing, up, down = _careful(wide, size, unit)
                above, below = above + up, below + down
            if n:
                low, high = a if a < low else low, b if b > high else high
                shift, share = centre - mean, n / (finite + n)
                mean, spread = (
                    mean + shift * share,
                    spread + scatter + shift * shift * finite * share,
                )
                finite, zeros, sizes = finite + n, zeros + nothing, sizes + magnitudes
        peak = -low if -low > high else high
        if unit != 1 or peak <= 0 or 1e-140 < peak < 1e140:
            break
        unit = 2.0**600 if peak > 1 else 2.0**-600  # Squares left the range of float64.
    row = _pointer(row_address, f64)
    if finite:
        row[0], row[1], row[2] = low, high, mean * unit
        row[3] = math.sqrt(spread / finite) * unit if spread > 0 else 0.0
        row[4] = sizes / finite * unit
    else:
        row[0] = row[1] = row[2] = row[3] = row[4] = np.nan
    nans = count - finite - above - below
    row[5], row[6], row[7] = nans * repeats, above * repeats, below * repeats
    row[8], row[9] = zeros * repeats, finite * repeats
    return (nans > 0) + 2 * (above > 0) + 4 * (below > 0)


_measure_piece = _njit(error_model="numpy")(_measure)


def _measure_pieces(job_address: int) -> None:
    job = _pointer(job_address, i64)
    pieces, address, code, count, rows = job[1], job[2], job[3], job[4], job[5]
    for piece in range(*_own_pieces(job_address)):
        start = count * piece // pieces
        size = count * (piece + 1) // pieces - start
        source = address + start * _width(code)
        _measure_piece(source, code, size, size, size, i64(1), rows + piece * 80)


def _measure_in_parallel(
    team: int,
    threads: int,
    address: int,
    code: int,
    count: int,
    repeats: int,
    row_address: int,
) -> int:
    """As `_measure`, for one run."""
    room = _on_stack()
    pieces, job = min(threads, count // LEAST_PIECE, _BLOCK // 10 - 1), _pointer(room, i64)
    job[0], job[1], job[2], job[3], job[4], job[5] = team, pieces, address, code, count, room + 80
    _share_out(room, threads)
    parts, row = _pointer(room + 80, f64), _pointer(row_address, f64)
    for column in range(5, 10):
        row[column] = 0
        for at in range(0, pieces * 10, 10):
            row[column] += parts[at + column]
    low, high, mean, std, size = np.inf, -np.inf, 0.0, 0.0, 0.0
    for at in range(0, pieces * 10, 10):
        if share := parts[at + 9] and parts[at + 9] / row[9]:
            low, high = min(low, parts[at]), max(high, parts[at + 1])
            mean, size = mean + share * parts[at + 2], size + share * parts[at + 4]
    mean = min(high, max(low, mean))
    for at in range(0, pieces * 10, 10):
        if parts[at + 9]:  # Squares and differences of float64 values may overflow.
            distance = math.hypot(parts[at + 3] / 2, parts[at + 2] / 2 - mean / 2)
            std = math.hypot(std, math.sqrt(parts[at + 9] / row[9]) * distance)
    if row[9]:
        row[0], row[1], row[2], row[3], row[4] = low, high, mean, 2 * std, size
    else:
        row[0] = row[1] = row[2] = row[3] = row[4] = np.nan
    for column in range(5, 10):
        row[column] *= repeats
    return int((row[5] > 0) + 2 * (row[6] > 0) + 4 * (row[7] > 0))


@_helper
def _squares(address: int, code: int, count: int) -> float:
    """The sum of the squares of one run. Each square is a float32, and can overflow."""
    narrow, width, total = _on_stack(), _width(code), 0.0
    for start in range(0, count, _BLOCK):
        size, block = min(_BLOCK, count - start), address + start * width
        for page in range(0, size * width, 4096):
            for line in range(0, 256, 64):
                _prefetch(block + size * width + page + line)
        if code != FLOAT32:
            _narrow(block, code, size, narrow)
            block = narrow
        values, part = _pointer(block, f32), f32(0)
        for i in range(size):
            part += values[i] * values[i]
        total += float(part)
    return total


def _square_pieces(job_address: int) -> None:
    job = _pointer(job_address, i64)
    pieces, runs, count, sums = job[1], _pointer(job[2], i64), job[3], _pointer(job[4], f64)
    for piece in range(*_own_pieces(job_address)):
        start, end = count * piece // pieces, count * (piece + 1) // pieces
        total, at, before = 0.0, 0, 0
        while before < end:
            address, code, size = runs[at], runs[at + 1], runs[at + 2]
            first, last = max(start - before, 0), min(end - before, size)
            total += _squares(address + first * _width(code), code, last - first)
            at += 3
            before += size
        sums[piece] = total


def _square_in_parallel(team: int, threads: int, runs: int, count: int) -> float:
    """The sum of `count` squares. Each of the `runs` is three int64: address, code and count."""
    room = _on_stack()
    pieces, job = max(1, min(threads, count // LEAST_PIECE, _BLOCK - 8)), _pointer(room, i64)
    job[0], job[1], job[2], job[3], job[4] = team, pieces, runs, count, room + 64
    _share_out(room, threads)
    sums, total = _pointer(room + 64, f64), 0.0
    for piece in range(pieces):
        total += sums[piece]
    return total


def _compile(compiler: Any, signature: Any, function: Any, **options: Any) -> Any:
    try:
        return compiler(signature, cache=True, error_model="numpy", **options)(function)
    except (RuntimeError, OSError):  # Neither the package's folder nor the user's can be written.
        return compiler(signature, error_model="numpy", **options)(function)


def _entry_point(function: Any, result: Any = types.int64) -> Callable[..., Any]:
    signature = result(*[types.int64] * function.__code__.co_argcount)
    kernel = _compile(_njit, signature, function, nogil=True)
    entry_point: Callable[..., Any] = kernel.get_overload(signature)  # skips the choice by type
    return entry_point


def _worker(function: Any) -> Any:
    """A C function that does one thread's pieces of a job."""
    return _compile(numba.cfunc, types.void(types.int64), function)


@cache
def compiled() -> Callable[..., int]:
    return _entry_point(_measure)


@cache
def compiled_parallel() -> tuple[Callable[..., int], Any]:
    """With its worker."""
    return _entry_point(_measure_in_parallel), _worker(_measure_pieces)


@cache
def compiled_squares() -> tuple[Callable[..., float], Any]:
    """With its worker."""
    return _entry_point(_square_in_parallel, types.float64), _worker(_square_pieces)
