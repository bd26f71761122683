"""Reproduction of the experiments and tables of the CADE paper."""
