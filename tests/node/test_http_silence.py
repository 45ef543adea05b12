import asyncio

import pytest

from geminga.admin import server
from geminga.demo.waiting import PATIENCE_S
from geminga.runtime.network import Address


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHost:"])
async def test_an_http_connection_that_makes_no_request_is_closed(monkeypatch, sent):
    monkeypatch.setattr(server, "SILENCE_S_MAX", 0.05)
    http = server.HttpServer(Address("127.0.0.1", 0), [])
    await http.start()
    reader, writer = await asyncio.open_connection(*http.address)
    try:
        writer.write(sent)
        assert await asyncio.wait_for(reader.read(), PATIENCE_S) == b""
    finally:
        writer.close()
        await http.close()
