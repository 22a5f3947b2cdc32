"""This module has a tiny random language model, and a server that echoes its probabilities."""

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from monitor.models import hub


def tiny_model(folder, texts, vocabulary=400, seed=0, spread=0.02):
    """Save a GPT-2 of one layer, whose tokenizer is trained on `texts`. With a wider `spread` of
    weights, it has stronger preferences."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, vocabulary, special_tokens=["<end>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, bos_token="<end>", eos_token="<end>"
    )
    torch.manual_seed(seed)
    sizes = {"n_positions": 1024, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, initializer_range=spread, **sizes
    )
    GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def echoing(name):
    """Return a `respond` for a `FakeServer` that serves a real model's completions API, in vLLM's
    format."""
    loaded = hub.load("AutoModelForCausalLM", name, device="cpu")

    def respond(body):
        with loaded.lock, torch.inference_mode():
            prompt = loaded.tokenizer(body["prompt"])["input_ids"]
            ids = torch.tensor([prompt])
            for _ in range(body["max_tokens"]):
                logprobs = loaded.model(ids).logits[0].log_softmax(dim=1)
                ids = torch.cat([ids, logprobs[-1].exp().multinomial(1)[None]], dim=1)
            values = [None, *logprobs.gather(1, ids[0, 1:, None])[:, 0].tolist()]
            first = 0 if body.get("echo") else len(prompt)
            tokens = [loaded.tokenizer.decode([token]) for token in ids[0, first:]]
            choice = {"text": loaded.tokenizer.decode(ids[0, first:]), "finish_reason": "length"}
        if body.get("logprobs") is not None:
            choice["logprobs"] = {"tokens": tokens, "token_logprobs": values[first:]}
        return {"choices": [choice], "usage": {"completion_tokens": body["max_tokens"]}}

    return respond
