"""Measures tensors of any kind, on any device, into the rows of one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from graphwidget.recorders.pytorch import device_statistics, fused_pass
from graphwidget.recorders.pytorch.arrays import (
    PLAIN,
    UNSUPPORTED,
    hides_its_data,
    queue_host_copy,
    readable,
)
from graphwidget.recorders.pytorch.layouts import Layout
from graphwidget.recorders.pytorch.parallel_pass import LEAST_SHARED, with_team
from graphwidget.recorders.pytorch.tensor_summary import UNKNOWN, TensorSummary, merge, of_zeros

UNMEASURED = 0  # the row of every tensor that has no statistics
PENDING = -1  # in `kinds`, until the host has the tensor's copy
# Up to this many elements, one transfer costs less than five kernels and a wait.
SMALL = 2**18
_COLUMNS = len(UNKNOWN)
_ROW_BYTES = _COLUMNS * 8
_EMPTY = 1  # the row of every tensor without elements


class StatisticsTable:
    """One step's rows. Tensors with the same elements, as a view and its base, share one."""

    def __init__(self) -> None:
        self.kinds = [0, 0]  # of each row: `TensorSummary.kinds`, or PENDING
        self.all_finite = True  # no row so far has a NaN or an infinity, or is pending
        self.out_of_memory = False
        self.opaque_class: str | None = None  # a subclass whose numbers could not be read
        self.host_copies: dict[int, torch.Tensor] = {}  # by version, until the reader clears it
        self.pending_bytes = 0
        self._pending: list[tuple[int, torch.Tensor]] = []
        self._repeats: list[tuple[int, int, int]] = []  # a row, its pending source, how often
        self._queues: set[Any] = set()
        self._fused_pass = fused_pass.compiled()
        self._shared_pass: Callable[..., int] | None = None
        self._allocate(4096)
        self.rows[UNMEASURED], self.rows[_EMPTY] = UNKNOWN, TensorSummary()

    def _allocate(self, capacity: int) -> None:
        self.rows = np.empty((capacity, _COLUMNS))
        self._capacity, self._address = capacity, self.rows.ctypes.data

    def _new_row(self, kinds: int) -> int:
        row = len(self.kinds)
        if row == self._capacity:
            filled = self.rows
            self._allocate(2 * row)
            self.rows[:row] = filled
        self.kinds.append(kinds)
        return row

    def summary(self, row: int) -> TensorSummary | None:
        """None while it is pending."""
        if row == UNMEASURED:
            return UNKNOWN
        return None if self.kinds[row] == PENDING else TensorSummary._make(self.rows[row].tolist())

    def measure(self, tensor: torch.Tensor, layout: Layout, version: int) -> int:
        """The row that has the tensor's statistics, or will have after `fetch`."""
        row, scan = len(self.kinds), layout.scan
        if scan and tensor.is_cpu and type(tensor) in PLAIN and row < self._capacity:
            try:
                address = tensor.data_ptr()
            except RuntimeError:  # symbolic zeros
                address = 0
            if address > layout.start and not tensor.is_neg():
                code, count, run, stride, repeats = scan
                target = self._address + row * _ROW_BYTES
                if (
                    run == count >= LEAST_SHARED
                    and (threads := torch.get_num_threads()) > 1
                    and (shared := self._shared_pass or self._load_shared_pass())
                ):
                    kinds = shared(threads, address, code, count, repeats, target)
                else:
                    kinds = self._fused_pass(address, code, count, run, stride, repeats, target)
                self.kinds.append(kinds)
                if kinds:
                    self.all_finite = False
                return row
        elif not layout.count and layout.strides is not None and tensor.is_cpu:
            return _EMPTY  # Each batch norm in eval mode returns two.
        try:
            return self._measure_any(tensor, version)
        except torch.OutOfMemoryError:
            self.out_of_memory = True
        except UNSUPPORTED:
            pass
        return UNMEASURED

    def _load_shared_pass(self) -> Callable[..., int] | None:
        """Only once a large tensor comes, since it may have to be compiled."""
        self._shared_pass = with_team(fused_pass.compiled_parallel)
        return self._shared_pass

    def _measure_any(self, tensor: torch.Tensor, version: int) -> int:
        if (data := readable(tensor)) is None:
            if hides_its_data(tensor):
                self.opaque_class = type(tensor).__name__
            return UNMEASURED
        if not data.is_cpu:
            self.note_queue(data.device)
        if data.is_cpu or data.layout is not torch.strided or data.numel() > SMALL:
            found = summarise(data)
            row = self._new_row(0)
            self._write(row, found)
            return row
        copy = queue_host_copy(data)
        if data.shape == tensor.shape and data.dtype is tensor.dtype:
            self.host_copies[version] = copy
        self._pending.append((row := self._new_row(PENDING), copy))
        self.pending_bytes += copy.nbytes
        self.all_finite = False
        return row

    def _write(self, row: int, found: TensorSummary) -> None:
        self.rows[row], self.kinds[row] = found, found.kinds
        self.all_finite &= not found.kinds

    def repeat(self, source: int, times: int) -> int:
        """The row of a tensor that has each element of another so many times."""
        if times == 1 or source == UNMEASURED:
            return source
        if (found := self.summary(source)) is None:
            self._repeats.append((row := self._new_row(PENDING), source, times))
        else:
            self._write(row := self._new_row(0), found.repeated(times))
        return row

    def note_queue(self, device: torch.device) -> None:
        """Makes `fetch` wait for the current stream. Other streams may be waiting for a peer."""
        backend = torch.get_device_module(device)
        has_streams = hasattr(backend, "current_stream")
        self._queues.add(backend.current_stream(device) if has_streams else backend)

    def fetch(self) -> None:
        """Waits for the devices, and fills every pending row."""
        for queue in self._queues:
            queue.synchronize()
        if not self._pending:
            return
        for row, copy in self._pending:
            try:
                self._write(row, summarise(copy))
            except UNSUPPORTED:
                self._write(row, UNKNOWN)
        for row, source, times in self._repeats:
            self._write(row, (self.summary(source) or UNKNOWN).repeated(times))
        self._pending, self._repeats, self.pending_bytes = [], [], 0
        self.all_finite = not any(self.kinds)


def summarise(data: torch.Tensor) -> TensorSummary:
    """Of a `readable` tensor. It waits for the tensor's device."""
    found = []
    if data.layout is not torch.strided:
        stored = (data.coalesce() if data.is_sparse else data).values().detach()
        found.append(of_zeros(data.numel() - stored.numel()))
        data = stored
    if not data.numel():
        return merge(found)
    if data.is_cpu and not found and (whole := _scan(data)):
        return whole
    # In the order of memory, and each broadcast element once.
    axes = sorted(zip(data.stride(), data.shape, strict=True), reverse=True)
    axes = [(stride, size) for stride, size in axes if stride]
    stored = data.as_strided([size for _, size in axes], [stride for stride, _ in axes])
    found += _on_host(stored) if stored.is_cpu else _on_device(stored)
    return merge(found).repeated(data.numel() // stored.numel())


def _pieces(data: torch.Tensor, most: int) -> Iterator[torch.Tensor]:
    if data.numel() <= most:
        yield data
    elif (inner := data.numel() // len(data)) <= most:
        yield from data.split(most // inner)
    else:
        for part in data.unbind():
            yield from _pieces(part, most)


def _on_device(data: torch.Tensor) -> list[TensorSummary]:
    if data.dtype not in device_statistics.REDUCIBLE:
        return _on_host(data)
    found = []
    size = data.numel() if data.is_contiguous() else device_statistics.piece_size(data)
    try:
        for piece in _pieces(data, size):
            flat = piece.contiguous().view(-1)
            whole = len(flat) - len(flat) % device_statistics.ROW
            if whole:
                found += device_statistics.reduce_rows(flat[:whole].view(-1, device_statistics.ROW))
            if whole < len(flat):
                found += _on_host(flat[whole:])
    except UNSUPPORTED:  # such as out of memory; a transfer needs none
        return _on_host(data)
    return found


def _on_host(data: torch.Tensor) -> list[TensorSummary]:
    pieces = (piece.cpu().contiguous() for piece in _pieces(data, SMALL))
    return [_scan(piece) or _scan(_real(piece)) or UNKNOWN for piece in pieces]


def _scan(data: torch.Tensor) -> TensorSummary | None:
    """None if the fused pass cannot read this dtype or these strides."""
    if (scan := Layout((data.dtype, data.shape, data.stride(), 0)).scan) is None:
        return None
    row = np.empty(_COLUMNS)
    fused_pass.compiled()(data.data_ptr(), *scan, row.ctypes.data)
    return TensorSummary._make(row.tolist())


def _real(piece: torch.Tensor) -> torch.Tensor:
    """In a dtype that the fused pass reads; complex numbers by magnitude."""
    if piece.is_complex():
        parts = torch.view_as_real(piece).double()
        return torch.hypot(*parts.unbind(-1)).masked_fill(parts.isnan().any(-1), math.nan)
    return piece.float() if piece.itemsize <= 2 else piece.double()
