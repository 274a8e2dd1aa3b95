"""Simulated clients in Ray actors. Ray is imported when a round needs it."""
