"""The resources that the control API has set, kept so that a large number costs no more to use.

They are part of a run's stored state, which is JSON and is never changed in place. One object of
100,000 resources would have to be copied for each change, and sorted for each page of the list. So
an object that grows past `MAX_BLOCK` is split into blocks, each for one range of URIs. A change
copies one block, and a page sorts only the blocks that it lists.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter

from mcp_sub_server.protocol.jsonrpc import Json

MAX_BLOCK = 256

# A URI -> a resource with its `text` or `blob`, or None for one that was removed.
Overrides = dict[str, Json | None]
# Each with the URI at which its range begins, in that order. The first begins at "".
Blocks = list[tuple[str, Overrides]]
Table = Overrides | Blocks


def _blocks_of(table: Table) -> Blocks:
    return [("", table)] if isinstance(table, dict) else table


def _index_of(blocks: Blocks, uri: str) -> int:
    return bisect_right(blocks, uri, key=itemgetter(0)) - 1


def block_for(table: Table, uri: str) -> Overrides:
    """The block that has the URI, if any has."""
    return table if isinstance(table, dict) else table[_index_of(table, uri)][1]


def pick(table: Table, uris: Iterable[str]) -> Overrides:
    return {uri: block[uri] for uri in uris if uri in (block := block_for(table, uri))}


def following(table: Table, after: str) -> Iterator[tuple[str, Json | None]]:
    """The entries beyond a URI, in order."""
    blocks = _blocks_of(table)
    for index in range(_index_of(blocks, after), len(blocks)):
        _, block = blocks[index]
        yield from ((uri, block[uri]) for uri in sorted(block) if uri > after)


def replace(table: Table, removed: Iterable[str], added: Overrides) -> Table:
    """A new table, which shares the blocks that stay the same."""
    blocks = _blocks_of(table).copy()
    for uri in (*removed, *added):
        index = _index_of(blocks, uri)
        start, old = blocks[index]
        block = old.copy()
        if uri in added:
            block[uri] = added[uri]
        else:
            block.pop(uri, None)
        blocks[index : index + 1] = _split(start, block)
    return blocks if len(blocks) > 1 else blocks[0][1]


def _split(start: str, block: Overrides) -> Blocks:
    """A full block becomes two, and an empty one leaves its range to the one before."""
    if len(block) <= MAX_BLOCK:
        return [(start, block)] if block or not start else []
    entries, half = sorted(block.items()), len(block) // 2
    return [(start, dict(entries[:half])), (entries[half][0], dict(entries[half:]))]
