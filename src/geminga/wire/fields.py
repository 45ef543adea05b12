"""Protobuf fields, read and written directly. Numbers are signed 64-bit, compiled or not."""

from typing import Final

from librt.strings import BytesWriter, read_u32_be
from mypy_extensions import i64, u8

from geminga.errors import ProtocolError

# A field's tag is its number shifted left by three, plus one of these.
VARINT: Final = 0
FIXED_64: Final = 1
SIZED: Final = 2
FIXED_32: Final = 5

_TAG_MAX: Final = 0xFFFFFFFF
_SIGN_BIT: Final = -0x7FFFFFFFFFFFFFFF - 1


class FieldReader:
    """Reads `data` from `position` to `end`, and never beyond."""

    def __init__(self) -> None:
        self.data = b""
        self.position: i64 = 0
        self.end: i64 = 0

    def open(self, data: bytes, start: i64, end: i64) -> None:
        self.data = data
        self.position = start
        self.end = end

    def varint(self) -> i64:
        position = self.position
        if position < self.end and (first := i64(self.data[position])) < 0x80:
            self.position = position + 1
            return first
        return self._long_varint()

    def _long_varint(self) -> i64:
        data, position, end = self.data, self.position, self.end
        value: i64 = 0
        shift: i64 = 0
        while position < end:
            byte: i64 = data[position]
            position += 1
            if shift < 63:
                value |= (byte & 0x7F) << shift
            elif byte == 1:
                value |= _SIGN_BIT
            else:
                break
            if byte < 0x80:
                if byte == 0 and shift > 28:  # Clients refuse a tag or size padded past five bytes.
                    break
                self.position = position
                return value
            shift += 7
        raise ProtocolError("a number is cut short or too long")

    def sized_end(self) -> i64:
        """Reads the size of a sized field, and returns where the field ends."""
        size = self.varint()
        return self._end_after(size)

    def sized(self) -> bytes:
        end = self.sized_end()
        start = self.position
        self.position = end
        return self.data[start:end]

    def enter(self) -> i64:
        """Narrows to a nested message. Returns the `end` to restore after it."""
        outer_end = self.end
        self.end = self.sized_end()
        return outer_end

    def skip(self, tag: i64) -> None:
        kind = tag & 7
        if tag < 8 or tag > _TAG_MAX:
            raise ProtocolError("a field has no valid number")
        if kind == VARINT:
            self.varint()
        elif kind == SIZED:
            self.position = self.sized_end()
        elif kind == FIXED_64:
            self.position = self._end_after(8)
        elif kind == FIXED_32:
            self.position = self._end_after(4)
        else:
            raise ProtocolError("a field is of an unknown kind")

    def _end_after(self, size: i64) -> i64:
        if size < 0 or size > self.end - self.position:
            raise ProtocolError("a field is longer than the message that holds it")
        return self.position + size


def read_size(data: bytes, position: i64) -> i64:
    return i64(read_u32_be(data, position))


def write_varint(out: BytesWriter, value: i64) -> None:
    if value < 0:
        for _ in range(9):
            out.append(u8(value & 0x7F | 0x80))
            value >>= 7
        out.append(1)
        return
    while value >= 0x80:
        out.append(u8(value & 0x7F | 0x80))
        value >>= 7
    out.append(u8(value))


def varint_bytes(value: i64) -> i64:
    if value < 0:
        return 10
    size: i64 = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


def write_field(out: BytesWriter, tag: i64, value: i64) -> None:
    """A number, or the size that opens a sized field."""
    write_varint(out, tag)
    write_varint(out, value)
