"""Scoring, tuning, distilling and auditing models."""
