"""Download a public data set into the user's cache."""

from collections.abc import Callable, Mapping
from pathlib import Path

from phenokin.errors import InputError


def download_files(
    name: str,
    urls: Mapping[str, str],
    publisher: str,
    *,
    digests: Mapping[str, str] | None = None,
    validate_file: Callable[[str, Path], None] | None = None,
) -> Path:
    """Fetch the files that the cache lacks, and return their directory.

    A file enters the cache only after it has passed its checks. A server may answer with a web
    page, and status 200, for a file that has moved.

    Parameters
    ----------
    name : str
        The data set's subdirectory of the cache.
    urls : mapping of str to str
        The URL of each file name.
    publisher : str
        Whom an error message names as the source of the files.
    digests : mapping of str to str, optional
        The SHA-256 of each file name.
    validate_file : callable, optional
        Takes a file name and the path of its download, and raises ValueError if that is invalid.
    """
    import pooch

    directory = Path(pooch.os_cache("phenokin"), name)
    registry = {file_name: (digests or {}).get(file_name) for file_name in urls}
    cache = pooch.Pooch(directory, "", registry, dict(urls))
    file_names = {url: file_name for file_name, url in urls.items()}

    def download_file(url: str, temporary_path: str, _: object) -> None:
        pooch.HTTPDownloader()(url, temporary_path, cache)
        if validate_file:
            validate_file(file_names[url], Path(temporary_path))

    for file_name, url in urls.items():
        try:
            cache.fetch(file_name, downloader=download_file)
        except (OSError, ValueError) as error:
            problem = (
                "cannot be fetched" if isinstance(error, OSError) else "is not the expected file"
            )
            raise InputError(
                f"{url} {problem} ({type(error).__name__}). Download {', '.join(urls)} from "
                f"{publisher} into a directory, and read that directory."
            ) from None
    return directory
