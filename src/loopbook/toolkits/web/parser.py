"""A script that reads a document from stdin and prints its text. It does not import loopbook, so it starts quickly."""

import io
import logging
import sys
import warnings
from contextlib import suppress

MAX_CHARS = 2_000_000
MAX_MEMORY_BYTES = 1_000_000_000
MAX_CPU_SECONDS = 60  # applies even if the parent has been killed


def extract_html_text(body: bytes, charset: str) -> str:
    import trafilatura

    # Given bytes, trafilatura detects the charset.
    tree = trafilatura.load_html(body.decode(charset, "replace") if charset else body)
    if tree is None:  # an HTML fragment
        return decode_text(body, charset)
    title = " ".join((tree.findtext(".//title") or "").split())
    text = trafilatura.extract(tree, output_format="markdown", include_comments=False) or trafilatura.html2txt(tree)
    if text and title not in text[: len(title) + 10]:
        return f"{title}\n\n{text}"
    return text


def extract_pdf_text(body: bytes, charset: str) -> str:
    import pypdf

    page_texts = []
    char_count = 0
    for page in pypdf.PdfReader(io.BytesIO(body)).pages:
        text = page.extract_text()
        page_texts.append(text)
        char_count += len(text)
        if char_count > MAX_CHARS:
            break
    return "\n\n".join(page_texts)


def decode_text(body: bytes, charset: str) -> str:
    return body.decode(charset or "utf-8-sig", "replace")


EXTRACTORS = {"html": extract_html_text, "pdf": extract_pdf_text, "plain": decode_text}


def set_resource_limits() -> None:
    if sys.platform != "win32":
        import resource

        limits = {resource.RLIMIT_CPU: MAX_CPU_SECONDS, resource.RLIMIT_AS: MAX_MEMORY_BYTES}
        for resource_id, limit in limits.items():
            with suppress(ValueError, OSError):  # a lower limit is set, or macOS does not support this one
                resource.setrlimit(resource_id, (limit, limit))


def main(document_format: str, charset: str) -> None:
    set_resource_limits()
    # The model receives stderr as the reason for a failure, so nothing else may be written to it.
    logging.disable()
    warnings.simplefilter("ignore")
    if charset.lower() in ("iso-8859-1", "latin1", "us-ascii"):
        charset = "cp1252"  # as in browsers
    try:
        text = EXTRACTORS[document_format](sys.stdin.buffer.read(), charset).strip()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n[Only the first {MAX_CHARS:,} characters were read.]"
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
