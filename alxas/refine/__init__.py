"""Structure refinement: moves, restraints, the objective and the Monte Carlo."""
