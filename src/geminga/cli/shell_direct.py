"""Runs a shell operation in this process, against the metadata store and the bookies."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from geminga.admin.bookkeeper_shell import parse
from geminga.node.protection import tool_runtime
from geminga.node.settings import metadata_access
from geminga.repair.storage import open_storage


def run_here(
    url: str,
    config: Path | None,
    tls_ca: Path | None,
    operation: str,
    fields: object,
    emit: Callable[[str], None],
) -> None:
    command = parse(operation, fields)
    access = metadata_access(config)

    async def run() -> None:
        async with (
            open_storage(tool_runtime(config, tls_ca), url, access) as storage,
            aclosing(command.run(storage)) as lines,
        ):
            async for line in lines:
                emit(line)

    asyncio.run(run())
