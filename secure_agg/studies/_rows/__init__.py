"""Reads a site's rows, as people save them, into chunks of integers.

Each kind of source finds its header and gives blocks of cells as text, so that one set of rules
reads them all. What a cell means follows from that cell alone, and whether a row counts from that
row alone. Checks across rows change no value: they refuse the file, or under privacy warn.
"""

from secure_agg.studies._rows.reading import header, read

__all__ = ["header", "read"]
