"""Fetches and reads the CSV files of public data sets."""

import contextlib
import csv
import dataclasses
import gzip
import hashlib
import io
import os
import re
import shutil
import urllib.request
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd

from tfp_banana.support import checks, files

CHUNK_ROWS = 500_000
_HEADER_LINES = 20
_SHEET_ROWS = 2**20 - 1  # Below the header, in the usual spreadsheets.
_GROUPED = r"\s*-?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d*)?\s*"
_DAMAGE = (*files.ARCHIVE_ERRORS, pd.errors.ParserError, UnicodeError, csv.Error)


@dataclasses.dataclass(frozen=True)
class Task:
    """Rows in raw units, and their labels.

    Attributes:
        x: The inputs, and any side columns.
        inputs: The columns of `x` that a network should see.
        categorical: Those of them that hold codes.
    """

    x: pd.DataFrame
    y: Any
    inputs: list[str]
    categorical: list[str] = dataclasses.field(default_factory=list)

    def take(self, rows: Any) -> "Task":
        """The rows at these positions."""
        return dataclasses.replace(self, x=self.x.iloc[rows].reset_index(drop=True), y=self.y[rows])


def cache_folder() -> Path:
    return Path(os.environ.get("KERAS_HOME", Path.home() / ".keras")) / "datasets" / "tfp_banana"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, path: Path, checksum: str | None = None) -> Path:
    """Fetches `url` unless `path` exists. A file that is short or fails its check is never kept."""
    if path.exists():
        return path
    with files.replacing(path) as scratch:
        try:
            with urllib.request.urlopen(url, timeout=60) as response, scratch.open("wb") as file:
                shutil.copyfileobj(response, file)
                length = response.headers.get("Content-Length")
        except OSError as error:
            raise OSError(f"Could not download {url} ({error}). Fetch it yourself, and pass its folder.") from error
        whole = length is None or int(length) == scratch.stat().st_size
        whole &= checksum is None or sha256(scratch) == checksum
        if whole and path.suffix == ".zip":
            try:
                with zipfile.ZipFile(scratch) as archive:
                    whole = archive.testzip() is None
            except _DAMAGE:
                whole = False
        if not whole:
            raise ValueError(f"The download of {url} is incomplete or fails its checksum. Try again.")
    return path


@contextlib.contextmanager
def _open(path: Path) -> Iterator[IO[str]]:
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("rb"))
        start = stream.peek(4)
        if start[:2] == b"\x1f\x8b":
            stream = gzip.GzipFile(fileobj=stream)
        elif start[:4] == b"PK\x03\x04":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            members = [name for name in archive.namelist() if name.lower().endswith(".csv")]
            if len(members) != 1:
                raise ValueError(f"{path} holds {len(members)} CSV files. Unpack it, and pass one.")
            stream = archive.open(members[0])
        wide = stream.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
        yield io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", errors="replace")


def _header(path: Path, file: IO[str], wanted: Sequence[str]) -> tuple[str, list[int]]:
    """Reads up to the header, and returns the separator and the place of each wanted column."""
    best: tuple[str, list[str]] = (",", [])
    folded = [name.casefold() for name in wanted]
    for _ in range(_HEADER_LINES):
        line = file.readline(2**20)
        for separator in ",;\t|":
            names = [name.strip().casefold() for name in next(csv.reader([line], delimiter=separator), [])]
            if set(folded) <= set(names):
                if repeated := [name for name in wanted if names.count(name.casefold()) > 1]:
                    raise ValueError(f"{path} has the columns {repeated} more than once. Drop the extras.")
                return separator, [names.index(name) for name in folded]
            best = max(best, (separator, names), key=lambda candidate: len(set(candidate[1]) & set(folded)))
    missing = [name for name in wanted if name.casefold() not in best[1]]
    raise ValueError(f"{path} lacks the columns {missing}. " + checks.available(missing[0], best[1]))


def _decimal_mark(path: Path, numbers: pd.DataFrame) -> str:
    """That of a file which is not separated by commas. In 1.500 the mark could be either, so other numbers decide."""
    text = pd.Series(numbers.stack().dropna().unique(), dtype=str)
    marked = text[text.str.fullmatch(r"\s*-?[\d.,]*[.,]\d*\s*")]
    unclear = marked.str.fullmatch(r"\s*-?[1-9]\d{0,2}(?:[.,]\d{3})+\s*")
    marks = set(marked[~unclear].str.extract(r"([.,])\d*\s*$")[0])
    if len(marks) > 1 or (not marks and unclear.any()):
        raise ValueError(
            f"{path} has numbers such as {marked.iloc[0]!r}, in which a point or a comma could mark decimals or "
            "thousands. Save it without thousands separators, or use the official file."
        )
    return marks.pop() if marks else "."


def _convert(path: Path, name: str, text: pd.Series, is_time: bool, decimal: str | None) -> pd.Series:
    """Without a `decimal` mark, numbers must have the official form."""
    if is_time:
        values = pd.to_datetime(text, format="ISO8601", errors="coerce")
    elif decimal is None:
        values = pd.to_numeric(text, errors="coerce")
    else:
        thousands = "," if decimal == "." else "."
        grouped = text.str.fullmatch(_GROUPED % (re.escape(thousands), re.escape(decimal)), na=False)
        plain = text.mask(grouped, text.str.replace(thousands, "")).str.replace(decimal, ".")
        values = pd.to_numeric(plain, errors="coerce")
    bad = text[values.isna() & text.notna()]
    bad = bad[bad.str.strip() != ""]
    if len(bad):
        expected = "a time such as 2180-07-23 12:36:00" if is_time else "a number"
        raise ValueError(
            f"{path} has {bad.iloc[0]!r} as {name} in data row {bad.index[0] + 1}, where {expected} is needed. "
            "If a spreadsheet has saved the file, it has changed that form: use the official file."
        )
    return values


def read_chunks(
    path: Path, numbers: Sequence[str], times: Sequence[str] = (), items: Sequence[int] | None = None
) -> Iterator[pd.DataFrame]:
    """Some columns of a CSV file, plain, gzipped or zipped, a bounded number of rows at a time.

    Letter case, the separator, lines above the header and empty rows do not matter. With `items`, only rows
    with such an `itemid` are kept.
    """
    wanted, rows = [*numbers, *times], 0
    try:
        with _open(path) as file:
            separator, places = _header(path, file, wanted)
            options = {"header": None, "usecols": places, "dtype": str, "skipinitialspace": True}
            for text in pd.read_csv(file, sep=separator, chunksize=CHUNK_ROWS, **options):
                rows += len(text)
                text = text[places].set_axis(wanted, axis=1).dropna(how="all")
                decimal = None if separator == "," else _decimal_mark(path, text[list(numbers)])
                if items is not None:
                    text = text[_convert(path, "itemid", text.itemid, False, decimal).isin(items)]
                yield pd.DataFrame({n: _convert(path, n, text[n], n in times, decimal) for n in wanted}).dropna(
                    how="all"
                )
        if rows == _SHEET_ROWS:
            raise ValueError(f"{path} has {rows:,} rows, where a spreadsheet cuts a file off. Use the official file.")
    except pd.errors.EmptyDataError as error:
        raise ValueError(f"{path} has a header and no rows.") from error
    except _DAMAGE as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Download it again.") from error


def read_table(path: Path, numbers: Sequence[str], times: Sequence[str] = ()) -> pd.DataFrame:
    return pd.concat(read_chunks(path, numbers, times), ignore_index=True)
