"""Architectures that Lehr's encoder lacks, computed by transformers behind the same methods."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn

from lehr.errors import InputError
from lehr.tasks.text import hub, interchange
from lehr.tasks.text.extra import quiet_transformers
from lehr.tasks.text.texts import Texts


class _Wrapped(nn.Module):
    auto_class: str

    def __init__(self, config: str, dropout: float, **more: Any) -> None:
        super().__init__()
        settings = json.loads(config)
        name = settings.pop("model_type")
        with quiet_transformers(f"the architecture {name}") as transformers:
            try:
                made = transformers.AutoConfig.for_model(name, **settings)
                rates = [key for key, value in made.to_dict().items() if "dropout" in key and _is_rate(value)]
                made.update(dict.fromkeys(rates, dropout) | more)
                self.model = getattr(transformers, self.auto_class).from_config(made, dtype=torch.float32).train()
            except (ValueError, TypeError) as error:
                kind = self.auto_class.removeprefix("AutoModelFor")
                raise InputError(
                    f"transformers {transformers.__version__} cannot make a {name} model for {kind}: "
                    f"{str(error).splitlines()[0]:.200}"
                ) from error
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        unused = 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1  # as in RoBERTa
        self.most_tokens: int = getattr(made, "max_position_embeddings", 512) - unused
        self.has_segments = getattr(made, "type_vocab_size", 0) > 1

    @property
    def words(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    def embed(self, texts: Texts) -> Tensor:
        return torch.cat([self.model.base_model(**inputs)[0].mean(1) for inputs in self._runs(texts)])

    def export(self, folder: Path) -> None:
        with quiet_transformers("this model"):
            self.model.save_pretrained(folder)

    def _load(self, source: hub.Source, model_class: Any, config: Any) -> tuple[Any, list[str], list[str]]:
        """The published model, and the names of the weights that it lacks, and of those that are left over."""
        folder = interchange.weight_files(source)[0].parent
        try:
            model, found = model_class.from_pretrained(folder, config=config, output_loading_info=True)
        except Exception as error:  # each format has errors of its own
            raise InputError(f"transformers cannot load {source}: {str(error).splitlines()[0]:.200}") from error
        return model, sorted(found["missing_keys"]), sorted(found["unexpected_keys"])

    def _inputs(self, ids: Tensor, segments: Tensor) -> dict[str, Tensor]:
        return {"input_ids": ids} | ({"token_type_ids": segments} if self.has_segments else {})

    def _runs(self, texts: Texts) -> Iterator[dict[str, Tensor]]:
        sizes = [count * length for count, length in texts.shapes]
        for ids, segments, shape in zip(texts.ids.split(sizes), texts.segments.split(sizes), texts.shapes, strict=True):
            yield self._inputs(ids.view(shape), segments.view(shape))


class MaskedModel(_Wrapped):
    """`Encoder`'s twin. Its features are the logits themselves."""

    auto_class = "AutoModelForMaskedLM"

    def forward(self, ids: Tensor, segments: Tensor, visible: Tensor | None, selected: Tensor) -> Tensor:
        wanted = selected.flatten().nonzero()[:, 0]
        ids, segments, wanted = move_data_to_device((ids, segments, wanted), self.words.weight.device)
        mask = torch.ones_like(ids) if visible is None else visible[:, 0, 0].long()
        with _only_at(self.model.base_model, wanted):
            return self.model(**self._inputs(ids, segments), attention_mask=mask).logits[0]

    def logits(self, features: Tensor) -> Tensor:
        return features

    def summed_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(features.float(), targets, reduction="sum")

    def load_published(self, source: hub.Source) -> None:
        with quiet_transformers("this model"):
            model, lacking, unused = self._load(source, type(self.model), self.model.config)
        base = self.model.base_model_prefix
        lacking_below, unused_below = (
            [key for key in keys if key.startswith(f"{base}.")] for keys in (lacking, unused)
        )
        interchange.refuse_weights(source, lacking_below, unused_below, base)
        if lacking:
            interchange.warn_of_new_head(source)
        self.model.load_state_dict(model.state_dict())


class ClassifyingModel(_Wrapped):
    """`ClassifyingEncoder`'s twin, with the architecture's own head and pooling."""

    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, config: str, dropout: float, **labels: Any) -> None:
        super().__init__(config, dropout, **labels)
        model = self.model
        del self.model  # a weight is known by its first name, which is to be `output` in every architecture
        self.output = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
        self.model = model

    def forward(self, texts: Texts) -> Tensor:
        """Padded, as a whole pass for each length would cost more than the padding does."""
        lengths = [length for count, length in texts.shapes for _ in range(count)]
        padding = self.model.config.pad_token_id or 0
        ids, segments, mask = (
            nn.utils.rnn.pad_sequence(list(tokens.split(lengths)), batch_first=True, padding_value=value)
            for tokens, value in ((texts.ids, padding), (texts.segments, 0), (torch.ones_like(texts.ids), 0))
        )
        return self.model(**self._inputs(ids, segments), attention_mask=mask).logits

    def load_published(self, source: hub.Source) -> None:
        """The body alone, as a head that was published is one for other labels."""
        base = self.model.base_model
        with quiet_transformers("this model"):
            model, lacking, _ = self._load(source, type(base), self.model.config)
        interchange.refuse_weights(source, [key for key in lacking if not key.startswith("pooler.")], (), "")
        base.load_state_dict({key: model.state_dict()[key] for key in base.state_dict()})


def _is_rate(value: object) -> bool:
    return isinstance(value, float | int) and not isinstance(value, bool)


@contextmanager
def _only_at(body: nn.Module, wanted: Tensor) -> Iterator[None]:
    """A head treats each position alike, so it can be handed the wanted ones as if they were one text."""

    def select(module: nn.Module, inputs: Any, output: Any) -> None:
        output[next(iter(output))] = output[0].flatten(0, 1).index_select(0, wanted)[None]

    with body.register_forward_hook(select):
        yield
