"""The one loop engine: propose, score, select, label, retrain, resume."""
