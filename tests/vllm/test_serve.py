"""A request to `vllm serve`, whose engine and workers are processes of their own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import torch
from checkpoints import VOCABULARY, stored
from engines import SMALL_ENGINE, error

PATIENCE_S = 600
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_up(url):
    try:
        return NO_PROXY.open(f"{url}/health", timeout=5).status == 200
    except OSError:
        return False


def options():
    for key, value in SMALL_ENGINE.items():
        name = key.replace("_", "-")
        yield {"True": f"--{name}", "False": f"--no-{name}"}.get(str(value), f"--{name}={value}")


@contextlib.contextmanager
def server(checkpoint, log, *more):
    port = free_port()
    url, address = f"http://127.0.0.1:{port}", ["--host=127.0.0.1", f"--port={port}"]
    command = [Path(sys.executable).with_name("vllm"), "serve", checkpoint.folder, *address, *options(), *more]
    variables = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not is_up(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield url
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def complete(url, prompts):
    body = {"prompt": prompts, "max_tokens": 2, "temperature": 0, "prompt_logprobs": VOCABULARY, "ignore_eos": True}
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with NO_PROXY.open(request, timeout=PATIENCE_S) as response:
        return json.load(response)


def assert_serves_its_logits(url, checkpoint):
    answer = complete(url, checkpoint.ids.tolist())
    assert answer["usage"]["completion_tokens"] == 2 * len(checkpoint.ids)
    places = [choice["prompt_logprobs"][1:] for choice in answer["choices"]]
    got = [[[place[str(token)]["logprob"] for token in range(VOCABULARY)] for place in each] for each in places]
    assert error(torch.tensor(got), checkpoint.logits[:, :-1]) < checkpoint.bound


def test_a_request(tmp_path):
    checkpoint, log = stored("modelopt-nvfp4-mixtral", tmp_path), tmp_path / "log"
    with server(checkpoint, log) as url:
        assert_serves_its_logits(url, checkpoint)
    assert (
        log.read_text().count("runs 2 nvfp4 linear layers, 1 nvfp4 expert layer. vLLM keeps no quantized layer.") == 1
    )
