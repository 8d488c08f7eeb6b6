"""The sparse public matrix of primal LPN (learning parity with noise).

Each output is the XOR of ten entries of a secret, at public places. With sparse noise added, the
outputs look random, though they are many more than the secret's entries.
"""

import numpy as np

from hanse.crypto import stream
from hanse.crypto.compiling import compiled
from hanse.crypto.garbled_circuits.blocks import Blocks

LOCALITY = 10
"""An output takes this many entries of the secret, as in Ferret."""
_OUTPUTS_AT_ONCE = stream.BLOCK_BYTES // (4 * LOCALITY)


def add_encoding(noise: Blocks, secret: Blocks, matrix_seed: bytes) -> None:
    """XOR the encoded secret into the noise, in place. The secret's length is a power of two."""
    source = stream.Stream(matrix_seed)
    places = np.empty(_OUTPUTS_AT_ONCE * LOCALITY, "<u4")
    for start in range(0, len(noise), _OUTPUTS_AT_ONCE):
        source.read_into(places)
        _gather(noise[start : start + _OUTPUTS_AT_ONCE].reshape(-1), secret.reshape(-1), places)


@compiled
def _gather(outputs: Blocks, secret: Blocks, places: Blocks) -> None:
    """Both `outputs` and `secret` are flat, with the two words of a block side by side."""
    # As the length is a power of two, this mask makes a random word the start of a random block.
    block_mask = np.uint32(len(secret) - 2)
    for output in range(len(outputs) // 2):
        low = outputs[2 * output]
        high = outputs[2 * output + 1]
        for entry in range(LOCALITY):
            place = np.uint64(places[LOCALITY * output + entry] & block_mask)
            low ^= secret[place]
            high ^= secret[place + np.uint64(1)]
        outputs[2 * output] = low
        outputs[2 * output + 1] = high
