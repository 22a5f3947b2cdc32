"""`slices` finds the kinds of text, or of prompt, on which two models differ.

It follows Tjuatja and Neubig, "BehaviorBox" (arXiv 2506.02204), and adds a test.

1. `words` cuts a corpus into words that both models' tokenizers agree on.
2. `search` trains a sparse autoencoder on half of the documents, and makes rules of its latents.
3. `holdout` tests the rules on the other half, at a false discovery rate of 5%.
4. `generation` checks whether a slice also shows when the models write freely.

`corpus` runs these steps. `prompts` runs steps 2 and 3 on a policy's prompts and their scores.
"""
