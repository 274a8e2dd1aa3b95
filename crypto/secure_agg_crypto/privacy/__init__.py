"""Differential privacy: mechanisms, their samplers, accounting and calibration."""
