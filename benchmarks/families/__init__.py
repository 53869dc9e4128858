"""Families against direct solves, closed forms and pyMOR."""
