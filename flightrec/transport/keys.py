"""The CURVE keys of a job. Both pairs follow from its one secret."""

import functools
import hashlib
import hmac
import os
from dataclasses import dataclass, field

import zmq
from zmq.utils import z85

_ROUNDS = 100_000  # A person may have chosen the secret, and a recorded handshake lets it be guessed offline.


@dataclass(frozen=True)
class Keys:
    server_public: bytes
    client_public: bytes
    server_secret: bytes = field(repr=False)
    client_secret: bytes = field(repr=False)

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether a client is admitted. The name is pyzmq's."""
        return hmac.compare_digest(key, self.client_public)


@functools.lru_cache(4)
def keys_of(secret: str) -> Keys:
    stretched = hashlib.pbkdf2_hmac("sha512", os.fsencode(secret), b"flightrec CURVE keys", _ROUNDS)
    server, client = z85.encode(stretched[:32]), z85.encode(stretched[32:])
    return Keys(zmq.curve_public(server), zmq.curve_public(client), server, client)
