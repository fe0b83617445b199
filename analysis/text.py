"""Users' text, made to stay text wherever it is written."""

import re

LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as options of the row break before it.
    "[": "{[}",
    "*": "{*}",
}
FORMULA = re.compile(r"'*[=+\-@]")


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or doubled spaces."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def to_cell(text: str) -> str:
    """An apostrophe stops a spreadsheet from running a CSV cell as a formula."""
    return "'" + text if FORMULA.match(text) else text


def from_cell(text: str) -> str:
    return text.removeprefix("'") if FORMULA.match(text) else text


def short_count(count: float) -> str:
    """500000 as 500k, and 1e7 as 10M."""
    scale, suffix = (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e3 else (1, "")
    return f"{count / scale:g}{suffix}"
