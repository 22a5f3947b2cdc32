"""`diff` measures how far apart two models are, on all the short inputs that either finds likely.

It follows Liu and others, "Model-diff" (arXiv 2412.12177). z is a model's mean negative
log-likelihood of an input, and D is model A's z minus model B's. A model's inputs are all the
sequences whose z lies in a range, the *band*. The result is a histogram of D for each model.

Weighted independent draws replace the paper's Markov chains. An eighth are plain samples, which
give the KL divergence and the band. An eighth are a pilot that picks a mix of temperatures. Only
the rest are counted. A server can only be sampled plainly, so it needs several times the draws.
"""
