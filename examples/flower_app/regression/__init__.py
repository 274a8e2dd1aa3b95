"""A linear model, trained with Flower under secure aggregation. See docs/flower.md."""
