"""Keep a job's channel private on a cluster that others use.

The kernel and each worker make an X25519 key pair, whose private half never leaves their memory.
Workers are told the kernel's public key, and a worker's public key is its name as a sender. From
these, each side derives the same ChaCha20-Poly1305 key. A message is bound to the name of its
entry, so it can't be replayed under another.
"""

import os

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_KEY_SIZE, _NONCE_SIZE = 32, 12


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)

    def encrypt(self, name: str, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, data, name.encode())

    def decrypt(self, name: str, data: bytes) -> bytes:
        """Raises unless the other side has encrypted exactly this under that name."""
        return self._cipher.decrypt(data[:_NONCE_SIZE], data[_NONCE_SIZE:], name.encode())


class KeyPair:
    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw).hex()

    def cipher_for(self, public: str) -> Cipher:
        shared = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
        context = " ".join(["raylab channel", *sorted([self.public, public])]).encode()
        return Cipher(HKDF(SHA256(), _KEY_SIZE, salt=None, info=context).derive(shared))
