"""One side of `bench_transe.py`: the three matrix products of a step with 1,024 shared negatives."""

import os
import sys
import time

import torch

if __name__ == "__main__":
    queries, entities, slopes = torch.randn(1024, 256), torch.randn(1024, 256), torch.randn(1024, 1024)
    scores, gradient = torch.empty_like(slopes), torch.empty_like(queries)
    while True:
        began = time.perf_counter()
        for _ in range(int(os.environ["STRETCH"])):
            torch.mm(queries, entities.T, out=scores)
            torch.mm(slopes, entities, out=gradient)
            torch.mm(slopes.T, queries, out=gradient)
        print(time.perf_counter() - began, flush=True)
        sys.stdin.readline()
