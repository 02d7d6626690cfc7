"""A run from S3 against one from disk: python -m benchmarks.s3_run DICOM [COPIES]

The archive is COPIES of the exams under DICOM, as other patients. The server is SeaweedFS, behind a proxy that holds
each request for 20 ms. Both run on this machine, and take their share of its cores.
"""

import asyncio
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pydicom

from benchmarks.s3_server import BUCKET, ENVIRONMENT, find_weed, s3_server, upload
from cardiqc_ray.run.description import description_of
from cardiqc_ray.storage.locations import locate

_DELAY_SECONDS = 0.02
_METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")


def proxy(listener: socket.socket, port: int) -> None:
    async def relay(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while content := await source.read(2**20):
                if content.startswith(_METHODS):
                    await asyncio.sleep(_DELAY_SECONDS)
                target.write(content)
                await target.drain()
        target.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        await asyncio.gather(relay(reader, requests), relay(answers, writer))

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


def write_copies(exams: Path, folder: Path, copies: int) -> None:
    for path in filter(Path.is_file, exams.rglob("*")):
        image = pydicom.dcmread(path)
        patient = image.PatientID
        for copy in range(copies):
            image.PatientID = f"{patient}-{copy}"
            (target := folder / str(copy) / path.relative_to(exams)).parent.mkdir(parents=True, exist_ok=True)
            image.save_as(target)


def curate(title: str, source: Path | str, out: Path | str, servers: list[psutil.Process]) -> float:
    def spent() -> tuple[float, float]:
        return sum(os.times()[2:4]), sum(sum(server.cpu_times()[:2]) for server in servers)

    started, before = time.monotonic(), spent()
    command = [sys.executable, "-m", "cardiqc_ray", "curate", str(source), "--out", str(out)]
    subprocess.run(command, check=True, capture_output=True)
    seconds, (own, theirs) = time.monotonic() - started, (now - then for now, then in zip(spent(), before, strict=True))
    stacks = description_of(locate(out))["counts"]["stacks"]
    print(f"{title}: {seconds:.1f} s, {own:.1f} CPU-s and {theirs:.1f} of server and proxy; {stacks}", flush=True)
    return seconds


def main() -> None:
    if not (weed := find_weed()):
        sys.exit("This needs SeaweedFS's weed on PATH.")
    os.environ.update(ENVIRONMENT)
    with (
        tempfile.TemporaryDirectory() as scratch,
        socket.create_server(("127.0.0.1", 0)) as listener,
        s3_server(weed, folder := Path(scratch)) as (port, server),
    ):
        write_copies(Path(sys.argv[1]), folder / "input", int(sys.argv[2]) if sys.argv[2:] else 4)
        upload(folder / "input", locate(f"s3://{BUCKET}/input?endpoint_override=http://127.0.0.1:{port}"))
        delayed = multiprocessing.get_context("spawn").Process(target=proxy, args=(listener, port), daemon=True)
        delayed.start()
        os.environ["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        servers, source = [psutil.Process(server), psutil.Process(delayed.pid)], f"s3://{BUCKET}/input"
        first = curate("From disk", folder / "input", folder / "first", servers)
        read = curate("INPUT on S3", source, folder / "read", servers)
        both = curate("INPUT and RUN on S3", source, f"s3://{BUCKET}/run", servers)
        disk = (first + curate("From disk again", folder / "input", folder / "second", servers)) / 2
    print(f"Over the mean from disk: {read / disk:.2f} with INPUT on S3, and {both / disk:.2f} with RUN too")


if __name__ == "__main__":
    main()
