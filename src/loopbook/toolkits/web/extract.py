"""Extracts a download's main text. The parser runs in a subprocess, so that it can be killed on timeout."""

import re
import subprocess
import sys
import threading

from ...errors import ToolError
from . import parser
from .download import Download

TIMEOUT_SECONDS = 30.0
MAX_CONCURRENT_PARSERS = 4

_TEXT_CONTENT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml|x-ndjson|(x-)?yaml|toml|javascript)")
_HTML_TAG = re.compile(rb"<(!doctype html|html|head|body)\b", re.IGNORECASE)
_parser_semaphore = threading.BoundedSemaphore(MAX_CONCURRENT_PARSERS)


def extract_text(download: Download) -> str:
    command = [sys.executable, "-P", parser.__file__, _detect_format(download), download.charset[:40]]
    try:
        with _parser_semaphore:
            process = subprocess.run(command, input=download.body, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise ToolError(f"Reading {download.url} took over {TIMEOUT_SECONDS:g} seconds. Try another source.") from None
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip()[-200:] or "it needs too much memory"
        raise ToolError(f"Could not read {download.url} ({reason}). Try another source.")
    if not process.stdout:
        raise ToolError(f"{download.url} has no text: it may be a scan, or need JavaScript. Try another source.")
    return process.stdout.decode()


def _detect_format(download: Download) -> str:
    content_type = download.content_type
    is_untyped = content_type in ("", "application/octet-stream")
    prefix = download.body[:1_024]
    if content_type == "application/pdf" or prefix.startswith(b"%PDF-"):
        return "pdf"
    if content_type in ("text/html", "application/xhtml+xml") or (is_untyped and _HTML_TAG.search(prefix)):
        return "html"
    if _TEXT_CONTENT_TYPE.fullmatch(content_type) or (is_untyped and b"\0" not in prefix):
        return "plain"
    raise ToolError(f"{download.url} is {content_type[:60] or 'binary'}. Only HTML, PDF and text can be read.")
