"""This module finds the exact answer to `diff` on a small space, for tests and benchmarks."""

import itertools
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch

from monitor.diagnosis.likelihood.local import _score_at_once


class _Output(dict):
    __getattr__ = dict.get


class Enumerated:
    """`Enumerated` scores every sequence of `length` out of `tokens`, after the start token, under
    both models."""

    def __init__(self, models, tokens, length):
        self.models, self.tokens, self.length = models, tokens, length
        self.rows = torch.tensor(list(itertools.product(range(len(tokens)), repeat=length)))
        self.tables = [self._table(model.loaded) for model in models]
        prefix = torch.arange(len(self.rows))[:, None] // len(tokens)
        steps = [table[prefix, torch.arange(length), self.rows] for table in self.tables]
        self.z = -torch.stack(steps, dim=2).double().mean(dim=1).numpy()
        joint = [
            table.log_softmax(dim=2)[prefix, torch.arange(length), self.rows].double().sum(dim=1)
            for table in self.tables
        ]
        self.kl = [float((p.exp() * (p - q)).sum()) / length for p, q in (joint, joint[::-1])]

    def _table(self, loaded):
        """Return log-probabilities by (sequence without its last token, position, next token)."""
        ids = torch.tensor(self.tokens)[self.rows[:: len(self.tokens), :-1]]
        ids = torch.nn.functional.pad(ids, (1, 0), value=loaded.tokenizer.bos_token_id)
        with torch.no_grad():
            parts = (loaded.model(part.to(loaded.model.device)).logits for part in ids.split(32))
            return torch.cat([part.log_softmax(dim=2)[..., self.tokens].cpu() for part in parts])

    def binned(self, result):
        """Return whether each sequence is in each model's band, and its bin, as in `result`."""
        inside = (self.z >= result["band"][0]) & (self.z <= result["band"][1])
        edges = [bucket["to"] for bucket in result["histogram_ab"]][:-1]
        return inside, np.digitize(self.z[:, 0] - self.z[:, 1], edges)

    @contextmanager
    def looking_up(self):
        """Make the models answer from the tables during the block, with the same values."""
        with ExitStack() as stack:
            for model, table in zip(self.models, self.tables, strict=True):
                stack.enter_context(
                    patch.object(model.loaded.model, "forward", self._forward(table))
                )
                stack.enter_context(patch.object(model, "_read", _score_at_once))
            yield

    def _forward(self, table):
        size, tokens = len(self.tokens), torch.tensor(self.tokens)

        def forward(ids, cache=None, use_cache=False):
            whole = ids if cache is None else torch.cat([cache, ids], dim=1)
            digits = torch.searchsorted(tokens, whole[:, 1 : self.length].contiguous().cpu())
            places = size ** torch.arange(self.length - 2, -1, -1)[: digits.shape[1]]
            positions = torch.arange(whole.shape[1]).clamp(max=self.length - 1)[-ids.shape[1] :]
            known = table[(digits * places).sum(dim=1)][:, positions]
            logits = torch.full((*ids.shape, max(self.tokens) + 2), -60.0)
            logits[..., tokens] = known
            logits[..., -1] = (1 - known.double().exp().sum(dim=2)).clamp(min=1e-20).log()
            return _Output(logits=logits.to(ids.device), cache=whole)

        return forward


def judge(result, exact):
    """Return the worse total variation of the two histograms, and how many intervals hold the
    truth."""
    inside, places = exact.binned(result)
    found = {"distance": 0, "covered": 0, "intervals": 0, "kl_covered": 0}
    for side, key in enumerate(("ab", "ba")):
        bins = result[f"histogram_{key}"]
        counts = np.bincount(places[inside[:, side]], minlength=len(bins))
        gaps = np.array([bucket["share"] for bucket in bins]) - counts / counts.sum()
        found["distance"] = max(found["distance"], abs(gaps).sum() / 2)
        for bucket, count in zip(bins, counts, strict=True):
            if count:
                low, high = bucket["interval"]
                found["covered"] += low - 1e-9 <= count / inside.all(axis=1).sum() <= high + 1e-9
                found["intervals"] += 1
        low, high = result[f"kl_{key}_interval"]
        found["kl_covered"] += (low <= exact.kl[side] <= high) / 2
    return found | {"inputs": inside[:, 0].sum()}
