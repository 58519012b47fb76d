"""Reads what people hand us: text files, tables, and quantities with units."""
