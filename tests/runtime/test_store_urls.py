from pathlib import PurePosixPath

import pytest

from nextpick.errors import InputError
from nextpick.runtime.store_urls import is_store_url, store_url


@pytest.mark.parametrize(
    ("given", "text", "bucket"),
    [
        (" S3://shop/Sales/", "s3://shop/Sales", "shop"),
        (PurePosixPath("gs://shop.eu/2024/*.csv"), "gs://shop.eu/2024/*.csv", "shop.eu"),  # with its slashes merged
        ("az://$web/at=10:00/a@b.csv", "az://$web/at=10:00/a@b.csv", "$web"),
    ],
)
def test_an_address_has_one_spelling(given, text, bucket):
    url = store_url(given)
    assert (str(url), url.bucket) == (text, bucket)


@pytest.mark.parametrize("given", ["sales.csv", "s3/sales.csv", "sqlite:///shop.db", None, ["s3://shop/a.csv"]])
def test_other_sources_are_no_addresses(given):
    assert store_url(given) is None
    assert not is_store_url(given)


@pytest.mark.parametrize("given", ["s3://key:hunter2@shop/a.csv", "gs://hunter2@shop/a", "az://shop/a.csv?sig=hunter2"])
def test_a_key_is_refused_and_not_repeated(given):
    with pytest.raises(InputError, match="may hold no user, key or query string") as refusal:
        store_url(given)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "given", ["s3://", "s3:///a.csv", "s3://*/a.csv", "s3://shop//a", "s3://shop/./a", "s3://shop/../a"]
)
def test_an_address_that_a_path_would_change_is_refused(given):
    with pytest.raises(InputError, match="needs a bucket's name"):
        store_url(given)
