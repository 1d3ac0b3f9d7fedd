"""Stands in for `llama-server`. The "model" is a JSON file that says how it behaves."""

import argparse
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser()
for option in ("--model", "--host", "--port", "--ctx-size", "--parallel", "--cache-ram", "--chat-template-file"):
    parser.add_argument(option)
parser.add_argument("--jinja", action="store_true")
options = parser.parse_args()
model = json.loads(Path(options.model).read_text())
if "error" in model:
    sys.exit(f"llama_model_load: error loading model: {model['error']}")


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, text, kind="application/json"):
        if self.headers["Authorization"] != f"Bearer {os.environ['LLAMA_API_KEY']}":
            status, text = 401, "{}"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        facts = {
            "default_generation_settings": {"n_ctx": min(int(options.ctx_size), model.get("trained", 1 << 20))},
            "chat_template": model.get("template", ""),
            "chat_template_caps": {"supports_tool_calls": bool(options.chat_template_file) or model.get("tools", True)},
            "started_with": {"host": options.host, "env": dict(os.environ)},
        }
        self.answer(503 if Path(options.model).with_suffix(".loading").exists() else 200, json.dumps(facts))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Path(options.model).with_suffix(".request").write_text(json.dumps(request))
        crash = Path(options.model).with_suffix(".crash")
        if crash.exists():
            crash.unlink()
            os._exit(1)
        choice = {"index": 0, "delta": {"role": "assistant", "content": "From the engine."}, "finish_reason": "stop"}
        self.answer(200, f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n", "text/event-stream")


Path(options.model).with_suffix(".port").write_text(options.port)
ThreadingHTTPServer((options.host, int(options.port)), Handler).serve_forever()
