"""Reads every copy of every ledger from the bookie that should hold it, and compares them."""

from hashlib import sha256

from geminga.admin.bookkeeper_ledgers import read_entries
from geminga.errors import GemingaError
from geminga.ledger.records import LAST_POSSIBLE_ENTRY
from geminga.node.protection import tool_runtime
from geminga.repair.storage import open_storage
from geminga.repair.survey import ledger_pages

COPIES = 3


async def read_copies(metadata_url):
    """How many were read, and what is wrong with any."""
    count, wrong = 0, []
    async with open_storage(tool_runtime(None, None), metadata_url) as storage:
        async for page in ledger_pages(storage.store):
            for ledger, _ in page:
                for index, fragment in enumerate(ledger.fragments):
                    count += len(fragment.ensemble)
                    if trouble := await _compare(storage, ledger, index):
                        wrong.append(f"{ledger.title}, from {fragment.first_entry}: {trouble}")
    return count, wrong


async def _compare(storage, ledger, index):
    fragment, end = ledger.fragments[index], ledger.fragment_end(index)
    span = (fragment.first_entry, LAST_POSSIBLE_ENTRY if end is None else end)
    if ledger.losses or len({*fragment.ensemble}) < COPIES:
        return f"losses {ledger.losses}, on {fragment.ensemble}"
    digests = set()
    for member in fragment.ensemble:
        digest = sha256()
        try:
            async for _, entry in read_entries(storage, ledger.ledger_id, *span, only=member):
                digest.update(entry)
        except GemingaError as error:
            return str(error)
        digests.add(digest.digest())
    return "its copies differ" if len(digests) > 1 else None
