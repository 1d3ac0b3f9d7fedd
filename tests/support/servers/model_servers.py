"""Real Ollama and llama-server on loopback, with a scratch HOME."""

import os
import select
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

from madang.models.local.process import TOOL_TEMPLATE
from madang.testing import needs
from tests.support.servers.ports import reserved_port, wait_for_port

# The embedded engine's template for tools, in Go's syntax.
_TEMPLATE = """{{ if .Tools }}<|im_start|>system
Tools:
{{ range .Tools }}- {{ .Function.Name }}: {{ .Function.Description }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ if eq .Role "tool" }}user
<tool_response>{{ .Content }}</tool_response>{{ else }}{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\
{{ end }}</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@contextmanager
def _running(argv, env, port, folder):
    """Its proxy is a port of ours, on which an attempt to reach any host would show."""
    log = folder / "server.log"
    with socket.create_server(("127.0.0.1", 0)) as trap, log.open("wb") as output:
        proxy = f"http://127.0.0.1:{trap.getsockname()[1]}"
        env = env | dict.fromkeys(("http_proxy", "https_proxy"), proxy) | {"HOME": str(folder)}
        process = subprocess.Popen(argv, env=env, stdout=output, stderr=output, start_new_session=True)
        try:
            wait_for_port(process, port, log)
            yield env
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Ollama's runners are in its group
            process.wait()
        assert select.select([trap], [], [], 0)[0] == [], "the server tried to reach another host"


@contextmanager
def ollama(folder, **models):
    """Gives its address. `models` are the first lines of Modelfiles, by name."""
    program = needs.tool("ollama/bin/ollama")
    with reserved_port() as port:
        settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        with _running([program, "serve"], settings, port, folder) as env:
            for name, lines in models.items():
                file = folder / "Modelfile"
                file.write_text(f'{lines}\nPARAMETER num_thread 1\nTEMPLATE """{_TEMPLATE}"""\n')
                subprocess.run([program, "create", name, "-f", file], env=env, check=True, capture_output=True)
            yield f"http://127.0.0.1:{port}"


@contextmanager
def llama_server(folder, weights):
    """Gives its address. It answers 503 until the model is loaded."""
    program = needs.tool("llama/bin/llama-server")
    with reserved_port() as port:
        argv = [program, "--model", weights, "--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--offline"]
        with _running(
            [*argv, "--jinja", "--chat-template-file", TOOL_TEMPLATE], {"OMP_NUM_THREADS": "1"}, port, folder
        ):
            yield f"http://127.0.0.1:{port}"
