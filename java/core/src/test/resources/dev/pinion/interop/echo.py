"""Answers each of PythonInteropTest's messages with its bytes inverted, on ucxx's high-level API."""

import asyncio
import sys

import numpy
import ucxx

SIZE = 100_000


def inverted(data):
    return ~numpy.frombuffer(data, dtype="u1")


async def answer(endpoint):
    for tag in (None, 42):
        message = numpy.empty(SIZE, dtype="u1")
        await endpoint.recv(message, tag=tag)
        await endpoint.send(~message, tag=tag)
    await endpoint.send_obj(inverted(await endpoint.recv_obj()))
    await endpoint.send_multi([inverted(frame) for frame in await endpoint.recv_multi()])
    await endpoint.am_send(inverted(await endpoint.am_recv()))
    await asyncio.sleep(60)


async def main():
    if len(sys.argv) > 1:
        await answer(await ucxx.create_endpoint("127.0.0.1", int(sys.argv[1])))
    else:
        listener = ucxx.create_listener(answer)
        print("port", listener.port, flush=True)
        await asyncio.sleep(60)


asyncio.run(main())
