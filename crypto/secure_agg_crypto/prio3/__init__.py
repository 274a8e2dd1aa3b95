"""Prio3, from draft-irtf-cfrg-vdaf 20."""
