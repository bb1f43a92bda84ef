"""Named data sets: downloaded once, checked against a checksum, and renamed into place."""

import hashlib
import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from lehr.errors import InputError
from lehr.files.locations import data_home

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class RemoteFile:
    """A file that lives at `LEHR_DATA/folder/`, under the last part of its address."""

    folder: str
    url: str
    sha256: str

    @property
    def path(self) -> Path:
        return data_home() / self.folder / self.url.rpartition("/")[2]

    def fetch(self) -> Path:
        """The local file, downloaded if it is not there yet."""
        if not self.path.exists():
            self._download()
        with self.path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise InputError(
                    f"{self.path} is not the published file: its checksum differs.\n"
                    f"Move it away, and Lehr downloads it again from {self.url}"
                )
        return self.path

    def _download(self) -> None:
        import pooch

        pooch.get_logger().setLevel(logging.WARNING)
        log.info("Downloading %s", self.url)
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS, chunk_size=2**16)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)  # pooch would drop the reason for a failure
            pooch.retrieve(self.url, f"sha256:{self.sha256}", self.path.name, self.path.parent, downloader=downloader)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot download {self.path.name}: {_cause(error)}.\n"
                f"Fetch {self.url}\nand put it at {self.path}, or set LEHR_DATA to a folder that has "
                f"{self.folder}/{self.path.name}."
            ) from error


def _cause(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if not isinstance(error, OSError):
        return "what arrived has the wrong checksum"
    return error.strerror or "the connection failed"


def github_file(folder: str, repository: str, commit: str, path: str, sha256: str) -> RemoteFile:
    """A file of a public repository, pinned to a commit."""
    return RemoteFile(folder, f"https://raw.githubusercontent.com/{repository}/{commit}/{path}", sha256)
