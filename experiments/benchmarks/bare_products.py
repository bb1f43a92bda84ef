"""One side of `bench_transe.py`: the three matrix products of a step with 1,024 shared negatives."""

import torch
from measuring import take_turns

if __name__ == "__main__":
    queries, entities, slopes = torch.randn(1024, 256), torch.randn(1024, 256), torch.randn(1024, 1024)
    scores, gradient = torch.empty_like(slopes), torch.empty_like(queries)
    products = (queries, entities.T, scores), (slopes, entities, gradient), (slopes.T, queries, gradient)
    take_turns(lambda: [torch.mm(left, right, out=out) for left, right, out in products])
