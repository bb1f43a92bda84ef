"""Small random models of transformers', each in a folder with a tokenizer of its family's kind."""

from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from lehr.tasks.text.vocabulary import SpecialIds, train_tokenizer
from support import labelled_rows

NATIVE = ("bert", "roberta", "xlm-roberta", "distilbert")
OTHERS = ("modernbert", "electra", "mpnet")
TEXTS = [text for text, _ in labelled_rows()] + ["你好世界", "it's (here)!"]


def _robertas(tokenizer, trainer, **settings):
    special = ["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)]
    tokenizer.train_from_iterator(TEXTS, trainer(special_tokens=special, show_progress=False, **settings))
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return tokenizer


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return _robertas(
        tokenizer, trainers.BpeTrainer, vocab_size=290, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )


def sentence_piece(split=True):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    _robertas(tokenizer, trainers.UnigramTrainer, vocab_size=70, unk_token="<unk>", max_piece_length=3)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=split)
    return tokenizer


def write_published(kind, folder="published", auto="AutoModelForMaskedLM", **more):
    import transformers

    makers = {"roberta": byte_level, "modernbert": byte_level, "xlm-roberta": sentence_piece, "mpnet": sentence_piece}
    tokenizer = makers.get(kind, lambda: train_tokenizer(TEXTS, 90, True))()
    special = SpecialIds.of(tokenizer)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 66}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 24, "pad_token_id": special.pad}
    config = transformers.AutoConfig.for_model(kind, vocab_size=tokenizer.get_vocab_size(), **sizes, **more)
    model = getattr(transformers, auto).from_config(config)
    with torch.no_grad():
        for weight in model.parameters():  # so that no gain is 1 and no bias 0
            weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    return model.eval()
