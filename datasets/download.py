"""Files that are downloaded on first use, and recognised by their checksum."""

import os
from pathlib import Path

from mixzoo.core.errors import DataError


def cached_file(name: str, url: str, sha256: str) -> Path:
    """The file `name` under ``MIXZOO_DATA``, or else under the user's cache directory; downloaded if absent."""
    import pooch

    target = Path(os.environ.get("MIXZOO_DATA") or pooch.os_cache("mixzoo")).expanduser() / name
    # pooch would overwrite a file that differs, and the directory may be the user's own or read-only.
    if target.is_file():
        if pooch.file_hash(str(target)) != sha256:
            raise DataError(f"{target} does not have the expected checksum. Delete it to download it again.")
        return target
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent))
    except (OSError, ValueError) as error:
        raise DataError(
            f"Could not download {url} ({error}). Put a copy at {target}, or set MIXZOO_DATA to a directory "
            f"that holds {name}."
        ) from error
