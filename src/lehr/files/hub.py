"""The files of a published model, from a folder or from one commit on the Hugging Face hub."""

import json
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from lehr.errors import InputError

log = logging.getLogger(__name__)


class NoAnswer(InputError):
    """The hub did not say whether it has a file."""


def absolute(name: str) -> str:
    """A local path made absolute, so that a run can be resumed from anywhere; a hub name as it is."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() else name


def is_local(name: str) -> bool:
    return Path(name).expanduser().exists()


def asks_for(revision: str | None, stored: str | None) -> bool:
    """Whether a stored run's revision is what `Source.pinned` once made of this one."""
    return revision in (stored, (stored or "").rpartition("@")[0] or None)


@dataclass(frozen=True)
class Source:
    """A published model's folder or its name on the hub.

    `revision` is a branch, a tag, a commit, or NAME@COMMIT: a commit with the name under which it was found.
    """

    name: str
    revision: str | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def _hub_revision(self) -> str | None:
        return self.revision and re.sub(r".+@(?=[0-9a-f]{40}$)", "", self.revision)

    def pinned(self, *candidates: str) -> Self:
        """This source at the commit that has one of these files now, so that no other can come from a later one."""
        if is_local(self.name) or re.fullmatch(r"(.+@)?[0-9a-f]{40}", self.revision or ""):
            return self
        commit = self.require(*candidates).parent.name
        return replace(self, revision=f"{self.revision}@{commit}" if self.revision else commit)

    def require(self, *candidates: str) -> Path:
        """The first of these files that the model has. It must have one."""
        if (path := self._first_of(candidates)) is None:
            from huggingface_hub.constants import ENDPOINT

            where = "" if is_local(self.name) else f" on {ENDPOINT}"
            raise InputError(f"cannot find {' or '.join(candidates)} for {self.name}{where}.")
        return path

    def find(self, *candidates: str) -> Path | None:
        """The first of these files that the model has, if any. Offline, what was not downloaded counts as lacking."""
        try:
            return self._first_of(candidates)
        except NoAnswer:
            log.warning("The hub did not answer, so %s is taken to have no %s.", self.name, " or ".join(candidates))
            return None

    def files_in(self, folder: Path) -> Path:
        """Where the files are of a model that was named by this folder."""
        return folder

    def _first_of(self, candidates: tuple[str, ...]) -> Path | None:
        """What was downloaded before is used without a network."""
        folder = Path(self.name).expanduser()
        if folder.is_dir():
            folder = self.files_in(folder)
            return next((folder / file for file in candidates if (folder / file).is_file()), None)
        if folder.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise InputError(f"{self.name} is neither a model's folder nor a name on the Hugging Face hub.")
        import huggingface_hub
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        revision, file = self._hub_revision, candidates[0]
        try:
            known = {
                each: huggingface_hub.try_to_load_from_cache(self.name, each, revision=revision) for each in candidates
            }
            if cached := [path for path in known.values() if isinstance(path, str)]:
                return Path(cached[0])
            for file in (each for each in candidates if known[each] is None):  # the others are known to be missing
                try:
                    return Path(huggingface_hub.hf_hub_download(self.name, file, revision=revision))
                except EntryNotFoundError as error:
                    # A mirror's 404 lacks the header by which the client knows that a file is missing.
                    if isinstance(error, LocalEntryNotFoundError) and _status(error.__cause__) != 404:
                        raise
        except Exception as error:  # its HTTP library's errors come through, and that library differs by version
            raise self._explained(error, file) from error
        return None

    def _explained(self, error: Exception, file: str) -> InputError:
        from huggingface_hub import constants, errors

        hub, is_unanswered = constants.ENDPOINT, isinstance(error, errors.LocalEntryNotFoundError)
        cause = error.__cause__ or error if is_unanswered else error
        status = _status(cause)
        log_in = "log in with `hf auth login`, or set HF_TOKEN"
        if isinstance(cause, errors.GatedRepoError):
            return InputError(f"{self.name} is gated. Ask for access at {hub}/{self.name}, and {log_in}.")
        if isinstance(cause, errors.RevisionNotFoundError):
            return InputError(
                f"{self.name} has no revision {self.revision or 'main'}.\n"
                "Give a branch, a tag or a commit as model.revision or, for another model's tokenizer, data.revision."
            )
        if isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            return InputError(
                f"{self.name} is neither a model's folder nor a model on {hub}.\nIf it is private, {log_in}."
            )
        if status in (401, 403):
            return InputError(f"{hub} refused access to {self.name} (HTTP {status}). Check your token: {log_in}.")
        if status:
            return NoAnswer(f"{hub} failed to send {file} of {self.name} (HTTP {status}). Try again later.")
        if is_unanswered:
            why = "HF_HUB_OFFLINE is set" if isinstance(cause, errors.OfflineModeIsEnabled) else cause
            option = f" --revision {self._hub_revision}" if self.revision else ""
            return NoAnswer(
                f"cannot reach {hub} ({why}), and {file} of {self.name} is not in {constants.HF_HUB_CACHE}.\n"
                f"Run `hf download {self.name}{option}` where there is a network, or give the model's folder."
            )
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return InputError(
                f"cannot write to {constants.HF_HUB_CACHE}: {error.strerror}. Set HF_HOME to another folder."
            )
        return InputError(f"the download of {file} of {self.name} broke off ({error}). Repeat the command.")


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def read_settings(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error
