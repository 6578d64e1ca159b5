"""The first download and conversion, against a loopback hub that serves a tiny model with SmolLM3's layout."""

import hashlib
import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import gguf
import huggingface_hub
import numpy as np
import pytest

from loopbook import Agent
from loopbook.errors import LoopbookError, MissingExtra, UsageError
from loopbook.models import local
from loopbook.models.local import convert, hub, weights

QUERY = (np.arange(64 * 64).reshape(64, 64) // 64).astype(np.float32)  # each row contains its index
CONFIG = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 2}
CONFIG |= dict.fromkeys(["max_position_embeddings", "hidden_size", "intermediate_size"], 64)
CONFIG |= {"rope_theta": 1e4, "rms_norm_eps": 1e-6, "bos_token_id": 1, "eos_token_id": 1}
TOKENIZER = {
    "model": {"vocab": {"a": 0}, "merges": [["a", "a"]]},
    "added_tokens": [{"id": 1, "content": "<end>", "special": True}],
}


def encode_safetensors(name, values):
    data = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
    header = json.dumps({name: {"dtype": "BF16", "shape": values.shape, "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


CONTENTS = [
    json.dumps(CONFIG).encode(),
    json.dumps(TOKENIZER).encode(),
    encode_safetensors("model.layers.0.self_attn.q_proj.weight", QUERY),
    encode_safetensors("model.norm.weight", np.ones(64, np.float32)),
]
FILES = dict(zip(weights.SOURCE_FILES, CONTENTS, strict=True)) | {"own.gguf": b"GGUF" + bytes(range(256)) * 40}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = FILES.get(self.path.rpartition("/")[2])
        self.send_response(200 if data else 404)
        self.send_header("content-length", len(data or b""))
        self.send_header("etag", hashlib.sha256(data or b"").hexdigest())
        self.end_headers()

    def do_GET(self):
        start = int(self.headers.get("range", "bytes=0-")[6:-1]) if self.server.ranges else 0
        data = FILES[self.path.rpartition("/")[2]][start:]
        self.server.request_offsets.append(start)
        self.send_response(206 if start else 200)
        self.send_header("content-length", len(data))
        self.end_headers()
        self.wfile.write(self.server.transform_body(data))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.request_offsets = []
        server.ranges = True
        server.transform_body = bytes
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda repository, name: f"{url}/{repository}/{name}")
        monkeypatch.setattr(hub, "RETRY_SECONDS", 0)
        monkeypatch.setattr(weights, "CONVERTED_BYTES", 10_000)
        monkeypatch.setenv("LOOPBOOK_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def list_cached_files(path):
    return {file.name for file in path.parent.rglob("*")} - {"lock"}


def test_first_start_reports_the_size_converts_and_deletes_the_download(capsys):
    path = weights.fetch_weights("")
    status_lines = capsys.readouterr().err.splitlines()
    assert status_lines[0].startswith("Downloading") and "MB, once" in status_lines[0]
    assert any("downloaded 100%" in line for line in status_lines) and "converted 100%" in status_lines[-1]
    assert list_cached_files(path) == {path.name}
    query, norm = gguf.GGUFReader(path).tensors
    assert (query.name, norm.name, norm.data.tolist()) == ("blk.0.attn_q.weight", "output_norm.weight", [1] * 64)
    rows = gguf.dequantize(query.data, query.tensor_type)[:, 0].round().tolist()
    assert rows[:4] == [0, 16, 1, 17] and rows[32:36] == [32, 48, 33, 49]


def test_concurrent_starts_download_once(server):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(weights.fetch_weights, [""] * 3))) == 1
    assert len(server.request_offsets) == len(weights.SOURCE_FILES)


def test_interrupted_conversion_restarts_without_a_download(server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(convert, "_quantize_tensor", lambda *_: sys.exit())
        weights.fetch_weights("")
    assert not weights.resolve_path("").exists()
    path = weights.fetch_weights("")
    assert len(gguf.GGUFReader(path).tensors) == 2 and list_cached_files(path) == {path.name}
    assert len(server.request_offsets) == len(weights.SOURCE_FILES)


@pytest.mark.parametrize("ranges", [True, False])
def test_interrupted_download_is_resumed(server, ranges):
    server.transform_body = lambda data: data[:1_000] if len(server.request_offsets) == 1 else b""
    with pytest.raises(LoopbookError, match="Run again"):
        weights.fetch_weights("some/one/own.gguf")
    server.transform_body = bytes
    server.ranges = ranges
    assert weights.fetch_weights("some/one/own.gguf").read_bytes() == FILES["own.gguf"]
    assert server.request_offsets[-1] == (1_000 if ranges else 0)


def test_corrupt_download_is_deleted(server):
    server.transform_body = lambda data: data[:-1] + b"?"
    with pytest.raises(LoopbookError, match="corrupt"):
        weights.fetch_weights("some/one/own.gguf")
    assert not list_cached_files(weights.resolve_path("some/one/own.gguf"))


def test_insufficient_disk_space_fails_before_the_download(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=sum(map(len, CONTENTS)) + 1))
    with pytest.raises(LoopbookError, match="LOOPBOOK_CACHE"):
        weights.fetch_weights("")
    assert not server.request_offsets


def test_download_without_a_terminal_requires_an_explicit_model(server, monkeypatch):
    with pytest.raises(UsageError, match=r"OPENAI_API_KEY.*`local`.*6\.2 GB"):
        Agent().run("Hello.")
    assert not server.request_offsets
    local.check_availability("", is_explicit=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "isatty", lambda: True)
        local.check_availability("", is_explicit=False)
    weights.fetch_weights("")
    local.check_availability("", is_explicit=False)


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setattr(local, "REQUIRED_MODULES", ["not_installed"])
    with pytest.raises(MissingExtra):
        local.check_availability("", is_explicit=True)
    with pytest.raises(UsageError, match=r"OPENAI_API_KEY.*\[local\]"):
        local.check_availability("", is_explicit=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.gguf", "no file"),
        ("here/too/absent.gguf", "no file"),
        ("some/one/../../escape.gguf", "no file"),
        ("text.gguf", "not a GGUF file"),
        ("some/one/absent.gguf", "Cannot access"),
    ],
)
def test_invalid_model_name_is_reported(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here/too").mkdir(parents=True)
    (tmp_path / "text.gguf").write_text("text")
    with pytest.raises(UsageError, match=message):
        weights.fetch_weights(name)


def test_load_error_includes_the_llama_cpp_log(capfd):
    with pytest.raises(LoopbookError, match=r"could not serve .*own\.gguf: .*gguf"):
        local.start_server("some/one/own.gguf", 512)
    assert all(line.lower().lstrip().startswith("download") for line in capfd.readouterr().err.splitlines())
