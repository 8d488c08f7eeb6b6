"""What counts as a word, and as the same name."""

import re
import unicodedata

_LETTER = r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff])"  # with the marks that join them
WORD = re.compile(rf"{_LETTER}+(?:['\u2019]{_LETTER}+)*")


def words(text: str) -> list[str]:
    """In lower case, and without punctuation."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    return WORD.findall(plain)


def name_key(name: str) -> str:
    """Letter case, spacing and the way that accents are stored do not matter."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
