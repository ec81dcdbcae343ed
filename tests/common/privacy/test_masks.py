import math
from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedsurv.privacy import fixed_point, tags
from fedsurv.privacy.masks import mask
from fedsurv.privacy.pairwise import PairwiseSecrets, derive_key, stream

shares = arrays(float, st.tuples(st.integers(3, 12), st.integers(1, 6)), elements=st.floats(-1e15, 1e15))
KEY = bytes(32)


def secrets_of(sites):
    keys = {f"{site:02}": X25519PrivateKey.generate() for site in range(sites)}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return [PairwiseSecrets(name, key, public) for name, key in keys.items()]


def added(digits):
    return fixed_point.carry(np.sum(digits, axis=0, dtype=np.int64))


def integers(digits):
    return [int.from_bytes(row.tobytes(), "little", signed=True) for row in digits]


@given(shares)
def test_a_number_is_its_exact_value_cut_to_64_binary_places(values):
    assert integers(fixed_point.encode(values[0])) == [int(Fraction(value) * 2**64) for value in values[0]]


@given(shares)
def test_the_masked_total_equals_the_plain_one(values):
    plain = list(map(fixed_point.encode, values))
    masked = [mask(digits, own, b"now") for own, digits in zip(secrets_of(len(values)), plain, strict=True)]
    np.testing.assert_array_equal(added(masked), added(plain))
    expected = [math.fsum(column) for column in values.T]
    np.testing.assert_allclose(fixed_point.decode(added(masked)), expected, rtol=1e-15, atol=1e-18)


@pytest.mark.parametrize("count", [0, 1, 4, 1001])
def test_narrow_numbers_add_up_exactly_under_masks_and_tags(count):
    largest = 2**31 // 3
    values = np.random.default_rng(count).choice([-largest, -12345, -1, 0, 1, largest], (3, count)) * 1.0
    plain = list(map(fixed_point.encode_narrow, values))
    assert plain[0].nbytes == 16 * math.ceil(count / 4)
    np.testing.assert_array_equal(fixed_point.decode_narrow(added(plain))[:count], values.sum(axis=0))
    if count:
        total = added([mask(digits, own, b"now") for own, digits in zip(secrets_of(3), plain, strict=True)])
        np.testing.assert_array_equal(total, added(plain))
        tagger = tags.Tagger(KEY, b"now", 3)
        nothing = [(place, total[:0]) for place in range(3)]
        shares = sum(tagger.tag(digits, [own]) for digits, own in zip(plain, nothing, strict=True))
        assert shares % tags.PRIME == tagger.tag(total, nothing)


@pytest.mark.parametrize("value", [2.0**31, -(2.0**31), np.nan])
def test_a_number_that_is_not_narrow_is_refused(value):
    with pytest.raises(OverflowError):
        fixed_point.encode_narrow(np.array([0, value]))


@pytest.mark.parametrize("values", [3, 20_000])
def test_a_mask_is_chacha20_under_a_key_from_hkdf(values):
    keys = {name: X25519PrivateKey.generate() for name in "abcd"}
    digits = fixed_point.encode(np.ones(values))
    expected = digits.astype(np.int64)
    for other, sign in {"a": -1, "c": 1, "d": 1}.items():
        key = HKDF(SHA256(), 32, None, b"fedsurv mask now").derive(
            keys["b"].exchange(keys[other].public_key())
        )
        noise = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(digits.nbytes))
        expected += sign * np.frombuffer(noise, "<u4").reshape(digits.shape).astype(np.int64)
    own = PairwiseSecrets(
        "b", keys["b"], {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    )
    np.testing.assert_array_equal(mask(digits, own, b"now"), fixed_point.carry(expected))


def test_masks_cancel_only_for_all_sites_on_one_occasion():
    zeros, (first, second, third) = fixed_point.encode(np.zeros(3)), secrets_of(3)
    two = [mask(zeros, first, b"now"), mask(zeros, second, b"now")]
    for masked in (two, [*two, mask(zeros, third, b"later")]):
        assert added(masked).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -(2.0**50), 1e300])
def test_a_value_that_could_wrap_around_is_refused(value):
    with pytest.raises(OverflowError):
        fixed_point.encode(np.array([0, value]))


@given(shares, st.integers(0, 2**32))
def test_tags_add_up_to_the_tag_of_the_total_and_of_no_other(values, seed):
    tagger, plain = tags.Tagger(KEY, b"now", len(values)), list(map(fixed_point.encode, values))
    own = [(place, digits[::-1].copy()) for place, digits in enumerate(plain)]
    summed = tags.read_tag(
        added([tags.tag_digits(tagger.tag(plain[at], [own[at]])) for at in range(len(own))])
    )
    assert summed == tagger.tag(added(plain), own)

    random, altered = np.random.default_rng(seed), added(plain)
    altered[random.integers(len(altered)), random.integers(4)] ^= np.uint32(1 << random.integers(32))
    assert summed != tagger.tag(altered, own)
    assert summed != tagger.tag(added(plain), [(0, altered), *own[1:]])
    assert summed != tagger.tag(added(plain[1:]), own[1:])
    assert summed != tags.Tagger(KEY, b"later", len(values)).tag(added(plain), own)


def test_a_tag_is_the_inner_product_in_whole_numbers(monkeypatch):
    monkeypatch.setattr(tags, "_EXACT_ROWS", 300)
    digits = np.random.default_rng(0).integers(0, 2**32, (1000, 4), dtype=np.uint32)
    r = np.frombuffer(stream(derive_key(derive_key(KEY, b"now"), b"sums"), 8000), "<u8").tolist()
    expected = sum(factor * value for factor, value in zip(r, integers(digits), strict=True))
    assert tags.Tagger(KEY, b"now", 3).tag(digits, []) == expected % tags.PRIME


def test_the_key_for_tags_opens_at_each_site_for_one_dealer_and_run():
    sites = secrets_of(3)
    sealed = tags.deal_key(sites[0], b"run")
    [key] = {tags.open_key(site, "00", own, b"run") for site, own in zip(sites, sealed, strict=True)}
    assert key not in b"".join(sealed)
    assert key != tags.open_key(sites[1], "00", tags.deal_key(sites[0], b"run")[1], b"run")
    for dealer, own, opening in (
        ("02", sealed[1], b"run"),
        ("00", sealed[2], b"run"),
        ("00", sealed[1], b"other"),
    ):
        with pytest.raises(ValueError, match="not dealt"):
            tags.open_key(sites[1], dealer, own, opening)
