"""The checks behind `secure_agg.testing.check_protocol`, one property to a module."""
