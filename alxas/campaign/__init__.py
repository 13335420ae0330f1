"""Campaign settings and the experiments that stand on the loop."""
