import csv
import gzip
import json
import random
from pathlib import Path

import pytest
import torch
from backports import zstd
from tokenizers import Tokenizer, models, pre_tokenizers

from lehr.errors import InputError
from lehr.tasks.text import token_store
from lehr.tasks.text.data import PythonDocs, TextFiles
from lehr.tasks.text.vocabulary import train_tokenizer
from support import sentences, write_text

LINES = sentences()


def load(path, **options):
    return TextFiles(Path(path), **{"batch_size": 1, "seq_len": 16} | options).load()


def tokens_of(splits, name="train"):
    blocks, tokenizer = getattr(splits, name), Tokenizer.from_str(splits.info.tokenizer)
    batch = blocks[torch.arange(len(blocks))]
    return [[tokenizer.id_to_token(id_) for id_ in row] for row in batch.ids.tolist()], batch


def test_a_trained_vocabulary_is_the_same_every_time():
    texts = [text for (text,) in PythonDocs(batch_size=1).documents("train")][:300]
    first, *others = (train_tokenizer(texts, 1500, lowercase=True).to_str() for _ in range(3))
    assert others == [first, first] and Tokenizer.from_str(first).get_vocab_size() == 1500


def test_the_vocabulary_sees_the_training_split_alone():
    Path("t.txt").write_text("\n".join([*LINES, "zzz zzz zzz"]))
    assert "z" not in Tokenizer.from_str(load("t.txt").info.tokenizer).get_vocab()


def test_packed_blocks_hold_all_the_text_between_cls_and_sep():
    splits = load(write_text("t.txt"), vocab_size=60)
    found = []
    for name in ("train", "val", "test"):
        rows, batch = tokens_of(splits, name)
        for row, starts in zip(rows, batch.word_starts.tolist(), strict=True):
            end = row.index("[SEP]")
            assert row[0] == "[CLS]" and set(row[end + 1 :]) <= {"[PAD]"}
            assert starts[2:end] == [not token.startswith("##") for token in row[2:end]]
            found += row[1:end]
    assert found == Tokenizer.from_str(splits.info.tokenizer).encode(" ".join(LINES), add_special_tokens=False).tokens
    assert any(token.startswith("##") for token in found)


def test_documents_are_told_apart_or_kept_one_a_block():
    for name in ("train", "valid", "test"):
        Path(f"{name}.txt").write_text("a b\n\nc\nd e f g h\n")
    assert tokens_of(load(".", seq_len=7))[1].documents.tolist() == [[1, 1, 1, 2, 3, 3, 3], [1, 1, 1, 1, 1, 0, 0]]
    rows, _ = tokens_of(load(".", seq_len=6, pack=False))
    assert ["".join(row[1 : row.index("[SEP]")]) for row in rows] == ["ab", "c", "defg", "h"]


def test_a_pair_has_two_segments_and_its_longer_text_is_trimmed():
    Path("t.jsonl").write_text('{"q": "a b", "r": "c"}\n{"q": "a a a a a a a", "r": "b c"}\n' * 5)
    rows, batch = tokens_of(load("t.jsonl", field="q", second_field="r", seq_len=8))
    assert [" ".join(row) for row in rows[:2]] == ["[CLS] a b [SEP] c [SEP] [PAD] [PAD]", "[CLS] a a a [SEP] b c [SEP]"]
    assert batch.segments[:2].tolist() == [[0, 0, 0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1, 1, 1]]


def test_word_starts_are_right_for_a_tokenizer_without_hash_marks():
    vocabulary = {token: i for i, token in enumerate(["<pad>", "<unk>", "<s>", "</s>", "<mask>", "a", "b"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("bpe.json")
    Path("t.txt").write_text("aba b ba\n" * 20)
    assert tokens_of(load("t.txt", tokenizer="bpe.json"))[1].word_starts[0, 1:8].tolist() == [1, 0, 0, 1, 1, 0, 1]


def test_special_tokens_in_the_text_are_text():
    Path("t.txt").write_text("a [MASK] b [PAD] c\n" * 20)
    assert not any("[MASK]" in row or "[PAD]" in row[:5] for row in tokens_of(load("t.txt"))[0])


def save_table(name, rows, **dialect):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def save_folder():
    Path("f/sub").mkdir(parents=True)
    Path("f/a.txt").write_text("\n".join(LINES[:20]), "utf-16")
    Path("f/sub/b.md.gz").write_bytes(gzip.compress("\r\n\r\n".join(LINES[20:]).encode("cp1252")))
    Path("f/photo.png").write_bytes(b"\0\1")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("f", save_folder),
        ("f.jsonl", lambda: Path("f.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in [None, *LINES]))),
        ("f.json", lambda: Path("f.json").write_text(json.dumps([{"text": t} for t in LINES], indent=1), "utf-16")),
        ("f.json", lambda: Path("f.json").write_text(json.dumps(LINES))),
        ("f.txt", lambda: Path("f.txt").write_text(json.dumps([{"n": 1.5, "text": t} for t in LINES]))),
        ("part_00", lambda: Path("part_00").write_text("\n".join(json.dumps({"n": 1, "text": t}) for t in LINES))),
        ("f.txt.zst", lambda: Path("f.txt.zst").write_bytes(zstd.compress("\n".join(LINES).encode()))),
        ("f.csv", lambda: save_table("f.csv", [["id", "Text"], [0, ""], *([1, t.replace(" ", "\n")] for t in LINES)])),
        ("f.csv", lambda: save_table("f.csv", [["text"], *([t] for t in LINES)])),
        ("f.tsv", lambda: save_table("f.tsv", [["text", "n"], *([t, 1] for t in LINES)], delimiter="\t")),
    ],
)
def test_each_form_gives_the_clean_files_tokens(name, save):
    save()
    assert load(name).fingerprint == load(write_text("clean.txt")).fingerprint


def test_stray_quotes_in_a_tsv_join_no_rows():
    Path("t.tsv").write_text('text\tn\n"a\t1\n' + "b c\t2\n" * 20 + 'd"\t3\n')
    assert load("t.tsv").counts["documents"] == 22


def test_tokens_are_cached_until_the_file_changes_and_do_not_depend_on_buffer_sizes(monkeypatch):
    first = load(write_text("t.txt"))
    with monkeypatch.context() as patch:
        patch.setattr(TextFiles, "documents", None)
        assert load("t.txt", seq_len=32).fingerprint == first.fingerprint
    monkeypatch.setattr(token_store, "_CHARACTERS_AT_ONCE", 1)
    monkeypatch.setattr(token_store, "_LONGEST_PIECE", 15)
    assert load(write_text("u.txt")).fingerprint == first.fingerprint
    Path("t.txt").write_text("\n".join(LINES[1:]))
    assert load("t.txt").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", b"", "empty"),
        ("t.txt", b" \n\n", "empty"),
        ("t.txt", b"hello there", "too little text"),
        ("t.txt", bytes(range(256)), "binary"),
        ("t.jsonl", b'{"body": "a"}', "line 1: no field named text.*\n.*body"),
        ("t.jsonl", b'{"text": "a"}\n[1]', "line 2: not a JSON object"),
        ("t.json", b'[{"text": "a"}, {"text": }]', "after entry 1: not JSON"),
        ("t.csv", b"id,body\n1,a\n", "no column for data.field, which is text"),
    ],
)
def test_faulty_text_is_refused(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(name)


@pytest.mark.parametrize("letters", ["ACGT", "กขคงจฉชซ"])
def test_a_script_without_spaces_is_not_unknown(letters):
    dice = random.Random(0)
    Path("t.txt").write_text("".join("".join(dice.choices(letters, k=150)) + "\n" for _ in range(200)))
    splits = load("t.txt", vocab_size=100)
    assert not any("[UNK]" in row for name in ("train", "val", "test") for row in tokens_of(splits, name)[0])


def test_one_line_without_spaces_is_split_by_letters():
    Path("t.txt").write_text("山水花鸟。" * 200)
    splits = load("t.txt")
    assert [part.total for part in (splits.train, splits.val, splits.test)] == [900, 50, 50]
    assert splits.counts["documents"] == 1
