"""Seeded damage to bytes, and odd values to plant in them."""

import bz2
import gzip
import lzma

ODD_TEXTS = [
    *"\0\t\n\r \"'\\,;|:.-+=[]{}%#\x1f\x85\ufeff\u2028é٣²",
    *["", "::", '""', '\\"', "\r\n", "null", "NaN", "inf", "-inf", "-1", "0", "7.0", "1e400"],
    *["1.2E+11", "9" * 19, "9" * 40, "9" * 5000, "0.1" + "0" * 30, "1_0", "0x10", "true", "{}"],
    *["9999-12-31", "0001-01-01", "2024-02-30", "24:00", "23:59:60", "+25:00", "1/2/03", "Z"],
    *["user", "item", "time", "date", "rating", "row", "day", "^.*$", "*", "PAR1", "\\ud800"],
]


def damaged(random, content):
    for _ in range(random.choice([0, 1, 1, 1, 2, 3, 8])):
        at = random.choice([0, random.randint(0, 30), *[random.randint(0, len(content))] * 4])
        end = at + random.choice([0, 1, 1, 2, 5, 30])
        odd = random.choice(ODD_TEXTS).encode()
        content = random.choice(
            [
                content[:at] + odd + content[end:],
                content[:at] + odd + content[end:],
                content[:at] + random.randbytes(end - at) + content[end:],
                content[:at] + content[end:],
                content[:end] + content[at:],
                content[:at],
                content.replace(content[at:end] or b",", odd[:50]),
            ]
        )
    return content


def stored(random, content):
    """Damaged, and at times compressed and then damaged again."""
    content = damaged(random, content)
    if random.random() < 0.1:
        compress = random.choice([lambda x: gzip.compress(x, mtime=0), bz2.compress, lzma.compress])
        return damaged(random, compress(content))
    return content
