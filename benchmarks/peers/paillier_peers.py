"""Seconds for each ciphertext in python-paillier and in HEU's ZPaillier, at 3072 bits."""

import json
import statistics
import time

import phe
from heu import phe as heu


def each(function, items):
    seconds = []
    for item in items:
        start = time.perf_counter()
        function(item)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


public, _ = phe.generate_paillier_keypair(n_length=3072)
kit = heu.setup(heu.SchemaType.ZPaillier, 3072)
encrypt, decrypt = kit.encryptor().encrypt_raw, kit.decryptor().decrypt_raw
plains = [2**3000 + i for i in range(400)]
found = {
    "phe_encrypt": each(public.encrypt, range(65535, 65495, -1)),
    "heu_encrypt": each(encrypt, plains),
    "heu_decrypt": each(decrypt, [encrypt(plain) for plain in plains[:150]]),
}
print(json.dumps(found))
