"""BERT beside transformers' BertForMaskedLM: vocabulary 30,522, batch 32 × 128, 15% masked, AdamW, no dropout."""

import time

from measuring import apart, lehr_run, peak_mb, show

SETTINGS = (
    "model=bert data=wikitext2 data.tokenizer=google/bert_uncased_L-2_H-128_A-2 data.seq_len=128 data.eval_blocks=64"
)
TOKENS = 32 * 128


def transformers_figures(layers: int, width: int, steps: int, tuned_allocator: bool) -> tuple[float, float]:
    """Its batch is made beforehand, so it pays nothing for loading or masking."""
    import torch
    from transformers import BertConfig, BertForMaskedLM

    if tuned_allocator:
        from lehr.memory import keep_freed_memory

        keep_freed_memory(largest_block=2**30)
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": width // 64}
    config = BertConfig(**sizes, intermediate_size=4 * width, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    model = BertForMaskedLM(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    ids = torch.randint(1000, 30522, (32, 128))
    labels = ids.where(torch.rand(ids.shape) < 0.15, -100)
    for step in range(steps + 1):
        if step == 1:
            began = time.perf_counter()
        model(input_ids=ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return steps * TOKENS / (time.perf_counter() - began), peak_mb()


def main() -> None:
    for layers, width, steps, bar in ((2, 128, 40, "6×"), (4, 256, 16, "3.5×")):
        ours = apart(lehr_run, f"{SETTINGS} model.layers={layers} model.width={width}", steps)
        speed, memory = apart(transformers_figures, layers, width, 4, False)
        tuned_speed, _ = apart(transformers_figures, layers, width, 4, True)
        name, our_speed = f"BERT {layers} × {width}", ours["steps_per_second"] * TOKENS
        show(f"{name}, tokens a second", our_speed, "transformers", speed, bar)
        show(f"{name}, the same with the peer's allocator tuned", our_speed, "transformers", tuned_speed, "no bar")
        show(f"{name}, peak MB", ours["peak_mb"], "transformers", memory, "2×", lower_is_better=True)
