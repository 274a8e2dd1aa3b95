"""Prio3, from draft-irtf-cfrg-vdaf 20. Each file names the sections that it follows."""
