"""The CURVE keys of a job. The server's pair and the clients' pair are both derived from the job's one secret."""

import functools
import hashlib
import hmac
import os
from dataclasses import dataclass, field

import zmq
from zmq.utils import z85

# Deriving is slow on purpose: a person may have chosen the secret, and a recorded handshake lets it be guessed offline.
_ROUNDS = 100_000
_SALT = b"flightrec CURVE keys"
_KEY_BYTES = 32


@dataclass(frozen=True)
class Keys:
    """Both key pairs, in ZeroMQ's Z85 encoding."""

    server_public: bytes
    client_public: bytes
    server_secret: bytes = field(repr=False)
    client_secret: bytes = field(repr=False)

    def callback(self, domain: str, key: bytes) -> bool:
        """Returns whether the client with this public key is admitted. pyzmq requires the method to have this name."""
        return hmac.compare_digest(key, self.client_public)


@functools.lru_cache(maxsize=4)
def keys_of(secret: str) -> Keys:
    """Returns the keys that every node derives from this secret."""
    stretched = hashlib.pbkdf2_hmac("sha512", os.fsencode(secret), _SALT, _ROUNDS)
    server_secret = z85.encode(stretched[:_KEY_BYTES])
    client_secret = z85.encode(stretched[_KEY_BYTES:])
    return Keys(
        server_public=zmq.curve_public(server_secret),
        client_public=zmq.curve_public(client_secret),
        server_secret=server_secret,
        client_secret=client_secret,
    )
