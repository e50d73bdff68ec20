"""Reads a text file in blocks of whole lines. Errors name the file and the row."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from typing import Any, TextIO

from tta4sr import limits, storage
from tta4sr.errors import InputError
from tta4sr.ingest.compression import DamagedArchive, open_content

_BLOCK_CHARACTERS = 4_000_000


def fault(path: str, row: int, problem: str) -> InputError:
    return InputError(f"{path}, row {row}: {problem}")


def quoted(value: Any) -> str:
    """A user's value, short and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


class _LongLine(Exception):
    pass


@contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[TextIO]:
    """`encoding` is that of --encoding. Files that the flag does not apply to are UTF-8."""
    try:
        with open_content(path) as file, TextIOWrapper(file, encoding or "utf-8") as text:
            yield text
    except (UnicodeError, DamagedArchive, _LongLine) as error:
        raise fault(path, _faulty_row(path, encoding), _problem(error, encoding)) from error


def read_line(file: TextIO) -> str:
    line = file.readline(limits.LINE_LENGTH + 1)
    if len(line.removesuffix("\n")) > limits.LINE_LENGTH:
        raise _LongLine
    return line


def blocks(file: TextIO) -> Iterator[str]:
    """Whole lines, a few megabytes at a time, each with its line end."""
    while block := file.read(_BLOCK_CHARACTERS):
        block = (block + read_line(file)).removesuffix("\n")
        if len(block) - block.rfind("\n") - 1 > limits.LINE_LENGTH:
            raise _LongLine
        # Files that were joined end to end each bring their byte order mark.
        yield block.removeprefix("\ufeff").replace("\n\ufeff", "\n") + "\n"


def first_lines(path: str, encoding: str | None, most: int) -> list[str]:
    """Up to `most` lines, and fewer if they are very long."""
    lines: list[str] = []
    with open_text(path, encoding) as file:
        size = 0
        while len(lines) < most and size < limits.LINE_LENGTH and (line := read_line(file)):
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
        if lines and "\0" in lines[0]:  # as in UTF-16 without its mark, which decodes as UTF-8
            raise fault(path, 1, _problem(UnicodeError(), encoding))
    return lines


def read_lines(given: str) -> list[str]:
    """The stripped lines of a list of ids."""
    lines: list[str] = []
    with open_text(storage.resolve_input(given)) as file:
        for block in blocks(file):
            lines += map(str.strip, block[:-1].split("\n"))
            if len(lines) > limits.CATALOGUE_SIZE:
                raise InputError(
                    f"{given} has more than the limit of {limits.CATALOGUE_SIZE:,} ids"
                )
    return lines


def _problem(error: Exception, encoding: str | None) -> str:
    if isinstance(error, DamagedArchive):
        return f"the {error} data is cut short or damaged; copy or download it again"
    if isinstance(error, _LongLine):
        return f"the line is longer than the limit of {limits.LINE_LENGTH:,} characters"
    if encoding is None:
        return "this is not UTF-8 text; save it as UTF-8"
    return (
        f"this is not {encoding.upper()} text; name the file's encoding, "
        "as in --encoding cp1252 or --encoding utf-16"
    )


def _faulty_row(path: str, encoding: str | None) -> int:
    """An error in a block does not name its row, so read the file again line by line."""
    row = 1
    with suppress(UnicodeError, DamagedArchive, _LongLine), open_content(path) as file:
        text = TextIOWrapper(file, encoding or "utf-8", "surrogateescape")
        while (line := read_line(text)) and not re.search("[\ud800-\udfff]", line):
            row += 1
    return row
