import hashlib
import math

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedsurv.privacy import fixed_point
from fedsurv.privacy.masks import Masker


def maskers(sites):
    keys = {str(site): X25519PrivateKey.generate() for site in range(sites)}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return [Masker(name, key, public) for name, key in keys.items()]


@given(arrays(float, st.tuples(st.integers(3, 12), st.integers(1, 6)), elements=st.floats(-1e15, 1e15)))
def test_the_masked_total_equals_the_plain_one(values):
    shapes, plain = {"x": values.shape[1:]}, [fixed_point.encode({"x": row}) for row in values]
    masked = [masker.mask(digits, b"now") for masker, digits in zip(maskers(len(values)), plain, strict=True)]
    total = fixed_point.decode_total(masked, shapes)["x"]
    np.testing.assert_array_equal(total, fixed_point.decode_total(reversed(plain), shapes)["x"])
    np.testing.assert_allclose(total, [math.fsum(column) for column in values.T], rtol=1e-15, atol=1e-18)


@pytest.mark.parametrize("values", [3, 20_000])
def test_a_mask_is_chacha20_under_a_key_from_hkdf(values):
    """Sites of different releases, and replies stored by an earlier one, must have masks that cancel."""
    keys = {name: X25519PrivateKey.generate() for name in "abcd"}
    digits, info = (
        fixed_point.encode({"x": np.ones(values)}),
        b"fedsurv mask 1" + hashlib.sha256(b"now").digest(),
    )
    expected = digits.astype(np.int64)
    for other, sign in {"a": -1, "c": 1, "d": 1}.items():
        key = HKDF(SHA256(), 32, None, info).derive(keys["b"].exchange(keys[other].public_key()))
        stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(digits.nbytes))
        expected += sign * np.frombuffer(stream, "<u4").reshape(digits.shape).astype(np.int64)
    masker = Masker("b", keys["b"], {name: key.public_key().public_bytes_raw() for name, key in keys.items()})
    np.testing.assert_array_equal(masker.mask(digits, b"now"), fixed_point.carry(expected))


def test_masks_cancel_only_for_all_sites_on_one_occasion():
    digits, (first, second, third) = fixed_point.encode({"x": np.ones(3)}), maskers(3)
    two = [first.mask(digits, b"now"), second.mask(digits, b"now")]
    for shares in (two, [*two, third.mask(digits, b"later")]):
        with pytest.raises(ValueError, match="did not cancel"):
            fixed_point.decode_total(shares, {"x": (3,)})


@pytest.mark.parametrize("value", [np.nan, np.inf, -(2.0**50), 1e300])
def test_a_value_that_could_wrap_around_is_refused(value):
    with pytest.raises(OverflowError):
        fixed_point.encode({"x": np.array([0, value])})
