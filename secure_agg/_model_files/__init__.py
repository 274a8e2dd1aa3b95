"""Reads and writes npy, npz and safetensors files, and model folders."""
