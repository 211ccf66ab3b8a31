"""The framing of an event file: length, its checksum, the event, its checksum."""

from __future__ import annotations

import mmap
import struct
from functools import cache

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")


@cache
def _crc_table() -> list[int]:
    table = []
    for crc in range(256):
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
        table.append(crc)
    return table


def checksum(data: bytes) -> int:
    """TensorFlow's masked CRC-32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def has_record_header(data: bytes | mmap.mmap, position: int = 0) -> bool:
    header = data[position : position + HEADER.size]
    return len(header) == HEADER.size and HEADER.unpack(header)[1] == checksum(header[:8])
