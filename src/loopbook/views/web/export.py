"""Export of a run as one HTML file, which embeds the page's code and the run's data."""

import zlib
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

import msgspec

from ...core.events import Configured
from ...errors import NotFound
from ...journal import activity
from ...journal.run import Run
from ..timeline import list_event_media
from .bundler import bundle_script, bundle_stylesheet, inline_libraries
from .contents import assemble_reply, load_configuration
from .data import JsonObject, build_run_data
from .security import BASE_POLICY

_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>loopbook</title>
<style>{style}</style>
</head>
<body>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def export_html(run: Run[str]) -> bytes:
    data = build_run_data(run)
    data["archives"] = {member.id: _build_archive(member) for member in run.walk_tree()}
    style = bundle_stylesheet("base.css") + bundle_stylesheet("views.css")
    script = inline_libraries(bundle_script("exported"))
    return _PAGE_TEMPLATE.format(
        policy=f"{BASE_POLICY}; script-src {_compute_csp_hash(script)}; style-src {_compute_csp_hash(style)}",
        style=style,
        script=script,
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),  # so that no text can close the element
    ).encode()


def _build_archive(run: Run[str]) -> JsonObject:
    """Pack all requests and parts into one buffer. Requests are deltas, so its size is linear in the run."""
    buffer = bytearray()
    requests = []
    for base, prefix_length, suffix in activity.load_request_deltas(run):
        requests.append({"base": base, "prefixLength": prefix_length, "start": len(buffer), "size": len(suffix)})
        buffer += suffix
    parts = {}
    for name, content in _generate_parts(run):
        parts[name] = (len(buffer), len(buffer) + len(content))
        buffer += content
    return {"buffer": zlib.compress(buffer), "requests": requests, "parts": parts}


def _generate_parts(run: Run[str]) -> Iterator[tuple[str, bytes]]:
    """Yield what the served page loads on demand, under the names that exported.js uses."""
    responses = activity.load_responses(run)
    event_count = len(run.view.events)
    for number, seq in enumerate(run.view.request_seqs, 1):
        body = responses.get(seq + 1)
        if body is not None and seq + 1 < event_count:  # otherwise the request was interrupted or is in flight
            yield f"response {number}", body
            with suppress(NotFound):  # the host of a failed request is unknown
                yield f"reply {number}", msgspec.json.encode(assemble_reply(run, number, body))
    for event in run.view.events:
        if isinstance(event, Configured):
            yield f"configuration {event.seq}", load_configuration(run, event.seq)
        for index, media in enumerate(list_event_media(event)):
            yield f"attachment {event.seq}.{index}", media.data


def _compute_csp_hash(text: str) -> str:
    digest = b64encode(sha256(text.encode()).digest()).decode()
    return f"'sha256-{digest}'"
