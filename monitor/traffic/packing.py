"""This module packs rows for the queue: hashed, compressed, and encrypted if text is private."""

import base64
import hashlib
import json
import secrets
import sys
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from monitor.domain.messages import SIDES, Outcome, Prompt, outcome_from_json, outcome_to_json
from monitor.domain.traffic import PostedRow, RowHeader
from monitor.policy import privacy
from monitor.store.queue import RowBatch

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BATCH_ROWS, BATCH_BYTES = 128, 1 << 20
_NONCE_BYTES = 12


def pack(
    rows: Sequence[PostedRow],
    key: bytes,
    secret: str | None,
    tags: Set[str],
    now: float,
    *,
    text: bool = True,
) -> Iterator[RowBatch]:
    """Yield batches, hashed with the queue's `key` and encrypted with any `secret`. Without `text`
    they have no prompts or replies. Headers get only the `tags` that tests use, since a round reads
    all headers at once."""
    headers, lines, size = list[RowHeader](), list[str](), 0
    for count, row in enumerate(rows, 1):
        stored = row if text else privacy.without_text(row)
        line = json.dumps([stored.prompt.to_json(), outcome_to_json(stored.outcome)])
        used_tags = tuple(sorted(tags & set(row.prompt.tags)))
        header = header_of(row, key, now)._replace(slot=len(lines), tags=used_tags, size=len(line))
        headers.append(header)
        lines.append(line)
        size += len(line)
        if size >= BATCH_BYTES or len(lines) == BATCH_ROWS or count == len(rows):
            body = packed("\n".join(lines).encode(), key, secret)
            yield RowBatch(headers, body, bool(secret))
            headers, lines, size = [], [], 0


def header_of(row: PostedRow, key: bytes, now: float) -> RowHeader:
    names = keyed_hash(row.id, key), row.unit and keyed_hash(row.unit, key)
    variant = keyed_hash(row.variant(now), key)[:8]
    return RowHeader(0, 0, SIDES.index(row.side), row.at, now, *names, (), 0, variant)


def packed(data: bytes, key: bytes, secret: str | None) -> bytes:
    body = zstd.compress(data, 1)
    if not secret:
        return body
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + _cipher(secret, key).encrypt(nonce, body, None)


def unpack(body: bytes, sealed: bool, key: bytes, secret: str | None) -> list[bytes] | None:
    """Return a line for each row, or None if the batch was encrypted with another secret."""
    try:
        if sealed:
            nonce, encrypted = body[:_NONCE_BYTES], body[_NONCE_BYTES:]
            body = _cipher(secret or "", key).decrypt(nonce, encrypted, None)
    except InvalidTag:
        return None
    return zstd.decompress(body).split(b"\n")


def read_line(line: bytes) -> tuple[Prompt, Outcome]:
    prompt, outcome = json.loads(line)
    return Prompt.from_json(prompt), outcome_from_json(outcome)


def keyed_hash(name: str, key: bytes) -> str:
    digest = hashlib.blake2b(name.encode(), key=key, digest_size=12).digest()
    return base64.b64encode(digest).decode()


@lru_cache(4096)
def _cipher(secret: str, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.scrypt(secret.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))
