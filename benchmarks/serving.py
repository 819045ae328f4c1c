"""Streamed turns through one `batonpass serve`, on PostgreSQL, with a model over HTTP.

`peers.py` runs this. The file is also the team that is served.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import psutil
import psycopg
from contenders.with_batonpass import desk
from measure import peak_megabytes
from script import QUESTION, Script
from servers import STREAMED_ANSWER

CLIENTS = 100
CONVERSATIONS = 200
TURNS = 5  # a conversation

team = desk(Script())


def converse(port: int) -> None:
    body = json.dumps({"messages": [{"role": "user", "content": QUESTION}], "stream": True})
    with closing(HTTPConnection("127.0.0.1", port)) as http:
        http.request("POST", "/conversations")
        id = json.load(http.getresponse())["conversation"]
        for _ in range(TURNS):
            http.request("POST", "/v1/chat/completions", body, {"X-Conversation": id})
            chunks = map(json.loads, re.findall(rb"data: (\{.*)", http.getresponse().read()))
            deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
            words = [delta["content"] for delta in deltas if delta.get("content")]
            assert "".join(words) == STREAMED_ANSWER, words


def database_bytes(url: str) -> int:
    with psycopg.connect(url) as db:
        [(size,)] = db.execute("SELECT pg_database_size(current_database())")
    return size


def print_serving(database: str, model: str) -> None:
    command = [sys.executable, "-m", "batonpass.cli", "serve", __file__, "--port", "0"]
    command += ["--db", database, "--model", "stub", "--base-url", model, "--stream", "eager"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            banner = server.stdout.readline() + server.stdout.readline()
            port = int(re.search(r"127\.0\.0\.1:(\d+)", banner)[1])
            converse(port)
            size = database_bytes(database)
            cpu, wall = sum(server.cpu_times()[:2]), time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as clients:
                list(clients.map(converse, [port] * CONVERSATIONS))
            cpu, wall = sum(server.cpu_times()[:2]) - cpu, time.perf_counter() - wall
            size = database_bytes(database) - size
        finally:
            server.send_signal(signal.SIGINT)
            _, _, usage = os.wait4(server.pid, 0)
    turns = CONVERSATIONS * TURNS
    print(
        f"One server on PostgreSQL streams {turns / wall:.0f} turns a second to {CLIENTS} clients. "
        f"A turn takes {cpu * 1000 / turns:.1f} ms of its CPU and {size / turns / 1000:.1f} kB of "
        f"the database. It peaks at {peak_megabytes(usage):.0f} MB."
    )
