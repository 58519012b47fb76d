"""Readers for users' input: text files, tables, and quantities with units."""
