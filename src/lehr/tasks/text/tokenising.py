"""The settings by which a datamodule for text gets its tokenizer."""

import logging
from typing import Any, TypeVar

from lehr.core import DataModule
from lehr.tasks.text import hub
from lehr.tasks.text.vocabulary import TOKENIZER_FILES, load_tokenizer

log = logging.getLogger(__name__)

Info = TypeVar("Info")


class TokenisingData(DataModule[Info]):
    tokenizer_name: str | None
    revision: str | None
    vocab_size: int
    lowercase: bool
    usual_vocab_size = 8000

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        name, revision = arguments["tokenizer"], arguments.get("revision")
        if name and not hub.is_local(name):
            return {"revision": hub.Source(name, revision).pinned(*TOKENIZER_FILES).revision}
        if revision:
            log.warning("data.revision=%s does nothing: data.tokenizer is not a name on the hub.", revision)
        return {"tokenizer": hub.absolute(name)} if name else {}

    @classmethod
    def settle_as(cls, arguments: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        name, revision = arguments["tokenizer"], stored.get("revision")
        if name and name == stored.get("tokenizer") and hub.asks_for(arguments.get("revision"), revision):
            return {"revision": revision}
        return cls.settle(arguments)

    def published_tokenizer(self) -> str | None:
        """The tokenizer that `data.tokenizer` names, as JSON, or None if one is to be trained."""
        if not self.tokenizer_name:
            return None
        changed = {"vocab_size": self.vocab_size != self.usual_vocab_size, "lowercase": not self.lowercase}
        for key in filter(changed.get, changed):
            log.warning(
                "data.%s does nothing: it is for training a vocabulary, and %s has one.", key, self.tokenizer_name
            )
        return load_tokenizer(hub.Source(self.tokenizer_name, self.revision)).to_str()
