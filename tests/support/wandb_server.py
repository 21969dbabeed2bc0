"""A local receiver for W&B's uploads. It stores each line of a run's files at the offset that the client gives."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {"wandb-history.jsonl": [], "wandb-summary.json": ["{}"]}
        self.is_down = False
        self.environment = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sync_run(self, run_directory):
        command = [sys.executable, "-m", "wandb", "sync", *run_directory.glob("wandb/offline-run-*")]
        subprocess.run(command, env=os.environ | self.environment, cwd=run_directory, check=True, timeout=120)

    def get_history(self):
        return list(map(json.loads, self.files["wandb-history.jsonl"]))

    def build_graphql_data(self):
        """One reply with the fields of every query that a run makes."""
        history, project = self.files["wandb-history.jsonl"], {"name": "project", "entity": {"name": "entity"}}
        resume_status = {
            "id": "run",
            "historyLineCount": len(history),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps(history[-1:]),
            "eventsTail": "[]",
            "summaryMetrics": self.files["wandb-summary.json"][0],
            "config": "{}",
            "wandbConfig": '{"t": {}}',
        }
        return {
            "viewer": {"id": "user", "entity": "entity", "username": "user"},
            "model": {"bucket": resume_status if history else None},
            "upsertBucket": {"bucket": {"id": "run", "project": project}},
            "createRunFiles": {"runID": "run", "uploadHeaders": [], "files": []},
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return self.send_error(503)
        if self.path.endswith("/file_stream"):
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            for name, chunk in json.loads(body).get("files", {}).items():
                start, lines = chunk["offset"], chunk["content"]
                self.server.files.setdefault(name, [])[start : start + len(lines)] = lines
        reply = json.dumps({"data": self.server.build_graphql_data()} if self.path == "/graphql" else {}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
