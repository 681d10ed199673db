"""Arrow's file system for each store, and its failures in words that hold no key."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from nextpick.errors import InputError
from nextpick.runtime.store_urls import CREDENTIALS, StoreUrl

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_GCS_RETRY_TIME = timedelta(seconds=15)  # its client would try for 15 minutes
_S3_STALL_SECONDS = 20  # for which a transfer may stand still

# What a client's message says, and what that means. The first match counts.
_CAUSES = {
    r"PERMANENT_?REDIRECT|HTTP status 301|configured region": "its bucket is in another region. Set AWS_REGION",
    r"NO_SUCH_BUCKET|ContainerNotFound|bucket (\S+ not found|does not exist)": "there is no bucket {bucket}",
    r"ACCESS_?DENIED|ACCESS_?KEY|SIGNATURE|PERMISSION_DENIED|authenticat|authoriz|credential|token|\b40[13]\b": (
        "access is denied. Check the credentials ({credentials}) and their rights"
    ),
    r"NETWORK_CONNECTION|UNAVAILABLE|curl|connect|resolve|time.?out": (
        "the store does not answer. Check the network, and the endpoint if one is set"
    ),
    r"does not exist|not.?found": "there is no such object",
}
_ERROR_CODE = re.compile(r"(?:AWS Error |Azure Error: \[|google::cloud::Status\()(\w+(?: \(HTTP status \d+\))?)")


@contextmanager
def connected(url: StoreUrl, action: str) -> Iterator["FileSystem"]:
    """The file system that holds `url`. A failure in the block says that it cannot be `action`: read or written."""
    from pyarrow import ArrowException

    try:
        yield file_system(url)
    except InputError:
        raise
    except ImportError:
        raise InputError(f"{url} cannot be {action}: this build of pyarrow lacks {url.scheme}://.") from None
    except (OSError, ValueError, ArrowException) as error:
        # The client's own words stay out, also of a traceback: they can quote a key or a signed URL.
        raise InputError(f"{url} cannot be {action}: {_cause(error, url)}.") from None


def file_system(url: StoreUrl) -> "FileSystem":
    """A client for the store of `url`, with the credentials that the environment gives."""
    if url.scheme == "s3":
        return _s3(url.bucket)
    if url.scheme == "az":
        return _azure()
    from pyarrow.fs import GcsFileSystem

    return GcsFileSystem(retry_time_limit=_GCS_RETRY_TIME)


def check_bucket(store: "FileSystem", url: StoreUrl) -> None:
    """Refuse a `url` whose bucket the `store` knows to be missing."""
    from pyarrow.fs import FileType

    with suppress(OSError):  # rights to a prefix need not include its bucket
        if store.get_file_info(url.bucket).type == FileType.NotFound:
            raise InputError(f"There is no bucket {url.at(url.bucket)}.")


def _s3(bucket: str) -> "FileSystem":
    from pyarrow.fs import S3FileSystem, resolve_s3_region

    # Arrow reads the endpoint's variables only for a URI, which cannot carry a time limit.
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    if endpoint is None and region is None:
        region = resolve_s3_region(bucket)
    return S3FileSystem(region=region, endpoint_override=endpoint, request_timeout=_S3_STALL_SECONDS)


def _azure() -> "FileSystem":
    """Arrow reads none of the storage variables. Without a key or token it takes Azure's default credential."""
    from pyarrow.fs import AzureFileSystem

    account = _variable("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
    if account is None:
        raise InputError("An az:// URL names a container. Set AZURE_STORAGE_ACCOUNT to the account that holds it.")
    options = {}
    if key := _variable("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"):
        options["account_key"] = key
    elif token := _variable("AZURE_STORAGE_SAS_TOKEN"):
        options["sas_token"] = "?" + token.removeprefix("?")  # Arrow appends it to the account's URL as it is
    if endpoint := _variable("AZURE_STORAGE_SERVICE_ENDPOINT"):
        address = urlsplit(endpoint)
        # To Arrow, a leading dot says that the account is a part of the host's name, and not of the path.
        authority = re.sub(rf"^{re.escape(account)}\.", ".", address.netloc)
        options["blob_storage_scheme"] = address.scheme
        options["blob_storage_authority"] = authority
        options["dfs_storage_scheme"] = address.scheme
        options["dfs_storage_authority"] = authority.replace(".blob.", ".dfs.")
    return AzureFileSystem(account, **options)


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _cause(error: Exception, url: StoreUrl) -> str:
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "the disk for temporary files is full"
    # An object's name is no evidence of the cause.
    text = re.sub(r"'[^'\n]*'", "''", str(error))
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, text, re.IGNORECASE):
            return cause.format(bucket=url.at(url.bucket), credentials=CREDENTIALS[url.scheme])
    code = _ERROR_CODE.search(text)
    return f"the store's client failed with {code[1] if code else type(error).__name__}"
