"""The server's entry point. It reads settings from stdin, prints its URL, and exits when its parent exits."""

import json
import os
import sys

ERROR_LOG_LEVEL = 1


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    parent_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # redirects llama.cpp's output to the log

    # OpenMP threads spin at barriers, which starves the remaining thread on a loaded machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = settings["model"]
    params.chat_template = settings["template"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.model_alias = {"local"}  # otherwise the server discloses the file's path to any client
    params.ui = False
    params.endpoint_slots = False
    params.slot_save_path = settings["prefix_directory"]
    params.n_ctx = settings["window"]
    params.n_parallel = 1
    params.verbosity = ERROR_LOG_LEVEL
    params.cache_ram_mib = 1_024  # caches the prompts of interleaved conversations
    params.n_batch = 256  # a cancelled request is detected only between batches
    params.cpuparams.n_threads = settings["threads"]
    params.cpuparams_batch.n_threads = settings["threads"]
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # the log has the reason
    print(server.listening_address, file=parent_pipe, flush=True)
    sys.stdin.read()  # returns when the parent exits or is killed
    os._exit(0)


if __name__ == "__main__":
    main()
