"""Rows as models meet them: the record, its hold-outs, and the encoding of its features."""
