"""`identify` names the known model that is nearest to the candidate, from sampled text alone.

It follows PhyloLM (arXiv 2404.04671). A *gene* is a short prompt, and an *allele* is the first four
characters of a reply. Two models' similarity S is the cosine of their allele frequencies over all
genes. Its squares are estimated without bias, so a model scores about 1 against itself. The family
tree is neighbor joining on -ln S. Intervals and branch support come from resampling the genes.

Only like is compared with like: all models are asked in one mode, at temperature 1, with no system
prompt. Saved profiles, and the result that is stored for a report, are released formats.
"""
