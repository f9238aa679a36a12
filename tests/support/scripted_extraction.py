"""A scripted chat model for extraction: a loopback server behind the real langchain-openai."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    """Reports "Works at X" for every turn that says so, and whatever is put in `inventions`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.environment = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}/v1",
            "OPENAI_API_KEY": "scripted",
        }
        self.prompts, self.inventions, self.failures = [], [], 0
        self.may_answer = threading.Event()
        self.may_answer.set()

    def facts(self, prompt):
        stated = [
            fact(f"Works at {turn['text'].split()[-1]}", turn["turn"], turn["text"])
            for turn in prompt["turns"]
            if " at " in turn["text"]
        ]
        return stated + self.inventions

    def handle_error(self, *_):
        """A killed service hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = json.loads(request["messages"][-1]["content"])
        self.server.prompts.append(prompt)
        self.server.may_answer.wait()
        content = json.dumps({"facts": self.server.facts(prompt)})
        if self.server.failures:
            self.server.failures -= 1
            content = "Sorry, no JSON today."
        choice = {"index": 0, "message": {"role": "assistant", "content": content}}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice | {"finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


def fact(text, turn, quote, key="employer"):
    return {"turn": turn, "quote": quote, "key": key, "kind": "fact", "text": text}


@contextmanager
def scripted_model(monkeypatch):
    with ScriptedModel() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
        server.may_answer.set()
        server.shutdown()
