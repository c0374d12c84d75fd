"""The measuring core: from answers to activations, probe scores and the tables of a pathway analysis.

`steps.py` has the whole sequence, and `cuts.py` says what is cut.
"""
