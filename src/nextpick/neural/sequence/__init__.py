"""A causal transformer over the steps of a history (after SASRec: Kang and McAuley, 2018)."""
