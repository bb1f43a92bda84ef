"""Negative sampling: which end of each triple to replace, and with what."""

import torch
from torch import Tensor


def head_probabilities(triples: Tensor, relation_count: int) -> Tensor:
    """For each relation, how often Bernoulli sampling replaces the head (Wang et al. 2014).

    That is tph / (tph + hpt), from the mean tails for a head and heads for a tail. Replacing the end that has few
    true alternatives makes fewer false negatives.
    """
    heads, tails = (
        ((triples[:, end] * relation_count + triples[:, 1]).unique() % relation_count).bincount(
            minlength=relation_count
        )
        for end in (0, 2)
    )
    return (tails / (heads + tails)).nan_to_num(0.5)


def other_entities(answers: Tensor, count: int, entity_count: int) -> Tensor:
    """(answers, count) ids, each uniform over all entities but its row's answer."""
    draws = torch.randint(entity_count - 1, (len(answers), count), device=answers.device)
    return draws + (draws >= answers[:, None])


def shared_entities(count: int, entity_count: int, device: torch.device) -> Tensor:
    """(count,) ids for a whole batch; all entities, once each, if as many are asked for."""
    if count >= entity_count:
        return torch.arange(entity_count, device=device)
    return torch.randint(entity_count, (count,), device=device)
