"""Measures a tensor in few passes, each over a piece that stays in the CPU's cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from graphwidget.recorders.pytorch import device_statistics
from graphwidget.recorders.pytorch.arrays import UNSUPPORTED, readable
from graphwidget.recorders.pytorch.device_statistics import Pending
from graphwidget.recorders.pytorch.moments import UNKNOWN, Moments, merge, of_zeros

_PIECE = 2**18
_ROW = 2**10  # a longer float32 sum of squares drifts
_SMALL = 2**11  # below this, the cost of a call outweighs that of a pass
_FITS_FLOAT32 = (torch.bool, torch.int8, torch.uint8, torch.int16)
_NUMPY_READS = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)


# Uninitialised memory may hold signalling NaNs, and the user may have made NumPy strict.
@np.errstate(all="ignore")
def measure(tensor: torch.Tensor, abs_mean: bool = False) -> Moments | Pending:
    try:
        data = readable(tensor)
        if data is None:
            return UNKNOWN
        left_out = 0
        if data.layout is not torch.strided:
            stored = (data.coalesce() if data.is_sparse else data).values().detach()
            data, left_out = stored, data.numel() - stored.numel()
        if not data.numel():
            return of_zeros(left_out)
        flat, repeats = _flatten(data)
        if device_statistics.is_deferred(flat):
            pieces = flat.split(device_statistics.PIECE)
            return Pending.launch(map(_real, pieces), repeats, left_out)
        size = flat.numel()
        if size <= _PIECE:
            found = _measure_piece(flat, abs_mean)
        else:
            found = merge([_measure_piece(piece, abs_mean) for piece in flat.split(_PIECE)])
    except UNSUPPORTED:
        return UNKNOWN
    return merge([found, of_zeros(left_out)]) if left_out else found.repeated(repeats)


def _flatten(data: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The elements in any order, and how many times broadcasting repeats each."""
    if data.is_contiguous():
        return (data if data.dim() == 1 else data.view(-1)), 1
    axes = sorted(zip(data.stride(), data.shape, strict=True), reverse=True)
    stored = [(stride, size) for stride, size in axes if stride]
    flat = data.as_strided([size for _, size in stored], [stride for stride, _ in stored])
    return flat.reshape(-1), data.numel() // flat.numel()


def _real(piece: torch.Tensor) -> torch.Tensor:
    """As float32 where that is exact, else as float64; complex numbers by magnitude."""
    dtype = piece.dtype
    if dtype is torch.float32 or dtype is torch.float64:
        return piece
    if dtype.is_complex:
        parts = torch.view_as_real(piece).to(device_statistics.widest_float(piece))
        return torch.hypot(*parts.unbind(-1)).masked_fill(parts.isnan().any(-1), math.nan)
    if dtype.is_floating_point or dtype in _FITS_FLOAT32:
        return piece.float()
    return piece.to(device_statistics.widest_float(piece))


def _measure_piece(piece: torch.Tensor, abs_mean: bool) -> Moments:
    size = piece.numel()
    if size <= _SMALL:
        array = (piece if piece.dtype in _NUMPY_READS else _real(piece)).numpy()
        return _measure_small(array, abs_mean)
    piece = _real(piece)
    bounds = torch.aminmax(piece)
    low, high = bounds[0].item(), bounds[1].item()
    if not (math.isfinite(low) and math.isfinite(high)):
        return _measure_non_finite(piece.numpy(), abs_mean)
    if low == high:
        return Moments(low, low, low, 0.0, abs(low), 0, 0, 0, 0 if low else size, size)
    zeros = int(np.count_nonzero(piece.numpy() == 0)) if low <= 0 <= high else 0
    unit = _unit(max(-low, high))
    if unit != 1:
        piece = piece / unit
    mean = piece.sum().item() / size
    variance = _sum_of_squares(piece) / size - mean * mean
    magnitude = abs(mean) if low >= 0 or high <= 0 else math.nan
    if abs_mean and math.isnan(magnitude):
        magnitude = piece.abs().sum().item() / size
    if variance * 4 < mean * mean:  # the subtraction above has cancelled too many digits
        centre = float(np.float32(mean)) if piece.dtype is torch.float32 else mean
        centred = piece - centre
        shift = centred.sum().item() / size
        mean, variance = centre + shift, _sum_of_squares(centred) / size - shift * shift
    std = math.sqrt(max(variance, 0.0))
    magnitude = magnitude * unit if abs_mean else math.nan
    return Moments(low, high, mean * unit, std * unit, magnitude, 0, 0, 0, zeros, size)


def _sum_of_squares(piece: torch.Tensor) -> float:
    array = piece.numpy()
    whole = len(array) - len(array) % _ROW
    rows, rest = array[:whole].reshape(-1, 1, _ROW), array[whole:]
    return float(np.matmul(rows, rows.swapaxes(1, 2)).sum(dtype=np.float64) + rest.dot(rest))


def _unit(peak: float) -> float:
    """A power of two to divide by, so that squares neither overflow nor underflow."""
    return 1.0 if 1e-9 < peak < 1e15 else math.ldexp(0.5, math.frexp(peak)[1])


def _measure_small(array: NDArray[Any], abs_mean: bool) -> Moments:
    size = len(array)
    # argmin is several times quicker than min on few elements, and finds a NaN as well.
    low, high = float(array[array.argmin()]), float(array[array.argmax()])
    if not (math.isfinite(low) and math.isfinite(high)):
        return _measure_non_finite(array, abs_mean)
    if low == high:
        return Moments(low, low, low, 0.0, abs(low), 0, 0, 0, 0 if low else size, size)
    wide = array.astype(np.float64)
    unit = _unit(max(-low, high))
    zeros = size - int(np.count_nonzero(array)) if low <= 0 <= high else 0
    if unit != 1:
        wide /= unit
    magnitude = float(np.abs(wide).sum()) / size * unit if abs_mean else math.nan
    mean = float(np.add.reduce(wide)) / size
    wide -= mean
    std = math.sqrt(wide.dot(wide) / size)
    return Moments(low, high, mean * unit, std * unit, magnitude, 0, 0, 0, zeros, size)


def _measure_non_finite(array: NDArray[Any], abs_mean: bool) -> Moments:
    rest = array[np.isfinite(array)]
    found = _measure_piece(torch.from_numpy(rest), abs_mean) if len(rest) else Moments()
    above, below = (int(np.count_nonzero(array == end)) for end in (np.inf, -np.inf))
    nans = len(array) - len(rest) - above - below
    return found._replace(nans=nans, pos_infs=above, neg_infs=below)
