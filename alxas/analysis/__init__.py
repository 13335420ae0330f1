"""What the sample is, and what changed along a series: many fits, put together."""
