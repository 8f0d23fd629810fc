"""How long one row waits while a server has other work, and what becomes of three times the load that it can serve.

python benchmarks/overload.py      # needs wrk
"""

import asyncio
import json
import re
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import uvloop

from bernoullinet import Store
from common import print_table
from load import Requests, measure_rate
from support import overload
from support.server import API_KEY, Server, copy_example_model, make_toy_dataset, wait_until
from support.sockets import Connection, build_raw_request

SECONDS = 4
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {API_KEY}"}
JOB = {"model": "busy", "hidden_dims": [512, 512], "batch_size": 1024, "epochs": 100_000, "early_stopping": False}


def measure_latencies(server, work):
    """The median and 99th percentile in milliseconds, for a client that asks every 10 ms until `work` is done."""
    latencies = []
    with Connection(server) as client:
        while not work.done():
            start = time.perf_counter()
            assert client.send_request()[0] == 200
            latencies.append(1e3 * (time.perf_counter() - start))
            time.sleep(0.01)
    return [f"{latency:.1f}" for latency in np.percentile(latencies, [50, 99])]


async def send_at_rate(port, content, rate):
    """Send at a fixed rate whether or not replies come, on as many connections as that takes. Counts the statuses."""
    request, idle, start = build_raw_request(content), [], time.monotonic()

    async def send():
        try:
            async with asyncio.timeout(40):
                while idle and idle[-1][2] < time.monotonic() - 2:  # the server may be about to close it
                    idle.pop()[1].close()
                reader, writer, *_ = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
                writer.write(request)
                response = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", response)[1]))
        except (OSError, EOFError):
            return None
        if b"connection: close" in response:
            writer.close()
        else:
            idle.append((reader, writer, time.monotonic()))
        return int(response[9:12])

    sent = []
    while (elapsed := time.monotonic() - start) < SECONDS:
        sent += [asyncio.create_task(send()) for _ in range(int(elapsed * rate) - len(sent))]
        await asyncio.sleep(0.002)
    statuses = Counter(await asyncio.gather(*sent))
    for _, writer, _ in idle:
        writer.close()
    return statuses


def run_fixed_rate_load(*arguments):
    return uvloop.run(send_at_rate(*arguments))


def prepare_requests():
    overload.make_requests()


def measure_with_hostile_input(directory, pool):
    pool.submit(prepare_requests).result()
    with overload.run_public_server(directory, client_timeout=4) as server:
        hostile_load = pool.submit(
            overload.send_all_concurrently, SimpleNamespace(port=server.port, pid=server.process.pid)
        )
        latencies = measure_latencies(server, hostile_load)
        hostile_load.result()
    return latencies, server.peak


def measure_with_training(server, pool):
    job = server.submit(**JOB, **make_toy_dataset(20_000))
    wait_until(lambda: server.get_job(job)["progress"]["epoch"])
    latencies = measure_latencies(server, pool.submit(time.sleep, SECONDS))
    server.post(f"/jobs/{job}/cancel").raise_for_status()
    time.sleep(1)
    return latencies


def measure_overload(server, pool):
    """The count of each status. None is for no reply."""
    content = json.dumps({"model": "wide", "features": np.random.default_rng(1).random((64, 8)).tolist()}).encode()
    capacity = measure_rate(Requests(f"{server.url}/predict", [content], HEADERS), 8, 1)
    return pool.submit(run_fixed_rate_load, server.port, content, 3 * capacity).result()


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
        hostile, peak = measure_with_hostile_input(Path(scratch, "public"), pool)
        directory = copy_example_model(Path(scratch, "models"))
        Store(directory).publish("wide", overload.make_random_model(8, 1024, 1024, 1))
        with Server(directory) as server:
            server.train(model="busy", **make_toy_dataset())  # the worker has finished starting
            idle = measure_latencies(server, pool.submit(time.sleep, SECONDS))
            training = measure_with_training(server, pool)
            statuses = measure_overload(server, pool)
    rows = [["nothing", *idle], ["a training job", *training], ["hostile input", *hostile]]
    print_table(["one row's milliseconds, beside", "median", "99th percentile"], rows)
    lost = statuses.total() - statuses[200] - statuses[429]
    print(
        f"The hostile input took the server to {peak / 1e6:,.0f} MB. At three times its capacity, it answered "
        f"{statuses[200]:,} requests, rejected {statuses[429]:,} with 429 and lost {lost or 'none'}."
    )


if __name__ == "__main__":
    main()
