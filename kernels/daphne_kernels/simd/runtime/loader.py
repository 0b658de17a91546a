"""Links a simple x86-64 ELF object into memory, so that a warm start need not load LLVM."""

import ctypes
import mmap
import struct
import sys
from typing import NamedTuple

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_X86_64 = 62
_PROGRAM_BITS, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # section types
_WRITABLE, _ALLOCATED = 1, 2  # section flags
_RELATIVE_32 = 2  # relocation type


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def read(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


def link(code: bytes, name: str) -> tuple[int, object] | None:
    """The address of the function `name`, and an object that keeps it in memory.

    None unless the object is just code and constants that refer to nothing outside it.
    """
    if sys.platform != "linux" or (laid_out := _lay_out(code, name)) is None:
        return None
    image, entry = laid_out
    pages = mmap.mmap(-1, len(image), flags=mmap.MAP_PRIVATE)
    pages.write(image)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    if protect(start, len(image), mmap.PROT_READ | mmap.PROT_EXEC) != 0:
        return None
    return start + entry, pages


def _lay_out(code: bytes, name: str) -> tuple[bytearray, int] | None:
    """The object's sections end to end with their references filled in, and where `name` is."""
    machine, table, entry_size, count = struct.unpack_from("<18xH20xQ10xHH", code)
    if not code.startswith(_ELF64_LITTLE_ENDIAN) or machine != _X86_64:
        return None
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", code, table + number * entry_size))
        for number in range(count)
    ]
    image, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.type == _PROGRAM_BITS and section.flags & (_ALLOCATED | _WRITABLE) == _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[number] = len(image)
            image += section.read(code)

    symbols = next(section for section in sections if section.type == _SYMBOLS)
    names = sections[symbols.link].read(code)
    places, entry = [], None
    for name_at, home, offset in struct.iter_unpack("<I2xHQ8x", symbols.read(code)):
        places.append(starts[home] + offset if home in starts else None)
        if names.startswith(name.encode() + b"\0", name_at):
            entry = places[-1]

    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.read(code)):
                site, target = starts[section.info] + offset, places[symbol]
                if kind != _RELATIVE_32 or target is None:
                    return None
                struct.pack_into("<i", image, site, target + addend - site)
    return None if entry is None else (image, entry)
