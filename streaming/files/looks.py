"""Says what a file looks like, when it is not what its name says."""

import json
import re

_READ_AS = {
    "jsonl": "JSON; give --format jsonl",
    "csv": "a table of text; give --format csv",
    "parquet": "Parquet; give --format parquet",
}
_EXPORT = "export it as CSV, JSON or Parquet"
_SIGNATURES = {
    rb"PK\x03\x04": "an Excel workbook or a ZIP archive; save it as CSV, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"\x1f\x8b": "gzip; end its name in .gz",
    rb"BZh[1-9]1AY&SY": "bzip2; end its name in .bz2",
    rb"\xfd7zXZ": "xz; end its name in .xz",
    rb"\x28\xb5\x2f\xfd": "Zstandard; end its name in .zst",
    rb".{257}ustar[ \0]": "a tar archive; unpack it",
    rb"Obj\x01": f"Avro; {_EXPORT}",
    rb"ARROW1\0": f"an Arrow or Feather file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database; {_EXPORT}",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"\S+ \S+ \S+ \[\d\d/\w{3}/\d{4}:": "a web server's access log, which holds no lists; use the tracker",
    rb"(?i)\s*<(\?xml|!doctype|html)": "a web page or XML, perhaps an error that a download gave",
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}


def looks_like(head: bytes, claimed: str | None) -> str | None:
    """What a file that starts so is and what to do about it, unless it may be in the `claimed` format."""
    for signature, what in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return what
    found = _format(head)
    return _READ_AS[found] if found and found != claimed else None


def _format(head: bytes) -> str | None:
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    text = head.decode(json.detect_encoding(head), "replace").lstrip()
    if re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', text):
        return "jsonl"
    if re.search(r'^\s*[{[]|":', text, re.MULTILINE):  # either, with a title or a damaged line
        return None
    return "csv" if re.search(r"[,;\t|].*\n.*[,;\t|]", text) else None
