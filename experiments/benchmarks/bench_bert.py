"""BERT beside transformers' BertForMaskedLM: vocabulary 30,522, batch 32 × 128, 15% masked, AdamW, no dropout.

And fine-tuning on BANKING77, beside its BertForSequenceClassification.
"""

from measuring import apart, lehr_run, peak_mb, show

SETTINGS = (
    "model=bert data=wikitext2 data.tokenizer=google/bert_uncased_L-2_H-128_A-2 data.seq_len=128 data.eval_blocks=64"
)
TOKENS = 32 * 128


def transformers_figures(layers: int, width: int, steps: int, tuned_allocator: bool) -> tuple[float, float]:
    from peers import bert_speed

    if tuned_allocator:
        from lehr.memory import keep_freed_memory

        keep_freed_memory(largest_block=2**30)
    return 128 * bert_speed(layers, width, 30522, 32, 128, steps), peak_mb()


def transformers_fine_tuning(steps: int) -> float:
    from peers import fine_tuning_speed

    return fine_tuning_speed("sentence-transformers/all-MiniLM-L6-v2", steps, dropout=0)


def main() -> None:
    ours = apart(lehr_run, "experiment=text_classifier_banking77 model.dropout=0 trainer.limit_test_batches=1", 60)
    theirs = apart(transformers_fine_tuning, 30)
    show("Fine-tuning MiniLM-L6, texts a second", ours["examples_per_second"], "transformers", theirs, "1.5×")
    for layers, width, steps, bar in ((2, 128, 40, "6×"), (4, 256, 16, "3.5×")):
        ours = apart(lehr_run, f"{SETTINGS} model.layers={layers} model.width={width}", steps)
        speed, memory = apart(transformers_figures, layers, width, 4, False)
        tuned_speed, _ = apart(transformers_figures, layers, width, 4, True)
        name, our_speed = f"BERT {layers} × {width}", ours["steps_per_second"] * TOKENS
        show(f"{name}, tokens a second", our_speed, "transformers", speed, bar)
        show(
            f"{name}, tokens a second, with the peer's allocator tuned",
            our_speed,
            "transformers",
            tuned_speed,
            "no bar",
        )
        show(f"{name}, peak MB", ours["peak_mb"], "transformers", memory, "2.22×", lower_is_better=True)
